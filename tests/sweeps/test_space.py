"""Which settings the studies vary, for any method."""

from dataclasses import replace

import optuna
import pytest
from ray.tune.search.optuna import OptunaSearch

from hae.edits.options import Option
from hae.methods import METHODS
from hae.recipes.presets import SMOKE
from sweeps.axes import focused_on
from sweeps.edits import OptionLists
from sweeps.options import parse_sweep
from sweeps.space import Space


def space_of(tmp_path, method, text, *flags):
    (tmp_path / "sweep.yaml").write_text(text)
    request = parse_sweep(["losses", "--preset=smoke", f"--out={tmp_path}", f"--config={tmp_path}/sweep.yaml", *flags])
    return Space.of(focused_on(request.options.recipe, method), request.settings.losses.ranges)


def draws(space, count=20):
    search = OptunaSearch(space.suggest, "score", "max", sampler=optuna.samplers.RandomSampler(0))
    return [search.suggest(str(number)) for number in range(count)]


def test_one_file_gives_ranges_for_several_methods_and_flags_override_it(tmp_path):
    text = "losses: {lambda3: [0.01, 2], lr: [2e-4, 2e-4], warp: {lr: [1e-3, 2e-3], class_weight: [0.1, 1]}}"
    papers = space_of(tmp_path, "geodesic", text).values
    assert (papers["lambda3"], papers["lr"], papers["lambda1"]) == ((0.01, 2), (2e-4, 2e-4), (0.1, 10))
    warps = space_of(tmp_path, "warp", text, "--losses.warp.class_weight", "[0.2, 0.3]").values
    assert (warps["lr"], warps["class_weight"]) == ((1e-3, 2e-3), (0.2, 0.3))
    assert "lambda3" not in warps


def test_any_setting_of_the_stage_is_drawn_in_its_own_type(tmp_path):
    flags = ["--losses.ranges={hae.warmup: [1, 4], hae.network.geometry: [hyperbolic, euclidean]}"]
    space = space_of(tmp_path, "geodesic", "", *flags)
    recipes = [space.applied(SMOKE, drawn) for drawn in draws(space)]
    assert {recipe.hae.warmup for recipe in recipes} == {1, 2, 3, 4}
    assert {recipe.hae.network.geometry for recipe in recipes} == {"hyperbolic", "euclidean"}


def test_a_setting_is_drawn_only_where_it_is_read(tmp_path):
    space = space_of(tmp_path, "geodesic", "")
    kinds = {(drawn["adaptive_lambda2"], "lambda2" in drawn, "lambda2_band" in drawn) for drawn in draws(space)}
    assert kinds == {(True, False, True), (False, True, False)}
    assert space.point_of(SMOKE)["lr"] == SMOKE.hae.lr
    assert space_of(tmp_path, "geodesic", "losses: {lr: [0.1, 1]}").point_of(SMOKE) is None


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ({"span": (1, 2)}, (1, 1.25, 1.5, 1.75, 2)),
        ({"span": (1, 3), "kind": int}, (1, 2, 3)),
        ({"kind": str, "choices": ("a", "b")}, ("a", "b")),
    ],
)
def test_an_option_with_no_list_is_tried_across_its_span(monkeypatch, kind, values):
    option = Option("guidance", values[0], **kind)
    monkeypatch.setitem(METHODS, "warp", replace(METHODS["warp"], options=(option,)))
    assert OptionLists().axes(SMOKE, "sampling") == {"guidance": values}
