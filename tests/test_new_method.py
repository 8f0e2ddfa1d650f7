"""A method that this file alone defines reaches every part of the product."""

import json
from dataclasses import dataclass, replace

import pytest
import torch
from PIL import ImageChops

import hae
from hae.cli import main
from hae.data.glyphs import render_glyph
from hae.errors import require_between
from hae.explorer.views import Views
from hae.figures.sections import Section
from hae.methods import METHODS
from hae.methods.base import Method
from hae.methods.declaration import Declaration, Option
from hae.recipes.presets import SMOKE
from pipeline.cli.options import parse_options
from pipeline.graph import stages_for
from pipeline.methods import METHOD_STAGES, MethodStages
from pipeline.tracking.registry import signature
from pipeline.tracking.runs import numbers_in


@dataclass(frozen=True)
class RollConfig:
    axis: int


class Roll(Method):
    Config = RollConfig

    def generate(self, photos, n, draw, options):
        for index, share in enumerate(torch.rand(n, generator=draw).tolist()):
            yield photos[index % len(photos)].unedited.roll(round(share * options["reach"]), self.config.axis)

    def sections(self, data, recipe, findings):
        return [Section("how it rolls", "Sideways.")]


REACH = Option("reach", 8.0, (0, 16), "The furthest shift.", lambda reach: require_between(0, 16, reach=reach))
IMAGE = render_glyph("A", 0, 32)


@pytest.fixture(scope="module")
def report(built, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METHODS, "roll", Declaration("shifts the photo sideways", (REACH,), f"{__name__}:Roll"))
        patch.setitem(METHOD_STAGES, "roll", MethodStages(lambda job, folder: (RollConfig(axis=-1), {})))
        recipe = parse_options(["all", "--preset", "smoke", "--methods", "[warp, roll]"]).recipe
        assert recipe == replace(SMOKE, methods=("warp", "roll"))
        run = built.fork(tmp_path_factory.mktemp("roll"), recipe=recipe)
        for stage in stages_for("all", recipe):
            run.artifacts[stage.name] = run.plan(stage.name).reusable() or run.build(stage.name)
        yield run.folder("report")


def test_its_option_selects_it_in_python_and_on_the_command_line(report, tmp_path):
    model = hae.load(report / "model")
    assert model.methods == ("warp", "roll")
    rolled = [ImageChops.offset(IMAGE, shift, 0).tobytes() for shift in range(4)]
    made = [image.tobytes() for image in model.generate([IMAGE], reach=3)[0]]
    assert len(set(made)) > 1 and set(made) <= set(rolled)
    IMAGE.save(tmp_path / "a.png")
    assert (
        main(["generate", str(report / "model"), str(tmp_path / "a.png"), "--out", str(tmp_path), "--reach", "3"]) == 0
    )
    assert hae.read_image(tmp_path / "a-007.png", 32).tobytes() == made[7]
    assert "reach" in [parameter.name for parameter in signature().params.params]


def test_what_it_does_not_implement_is_refused_in_one_line(report, tmp_path, capsys):
    IMAGE.save(file := tmp_path / "a.png")
    assert (
        main(list(map(str, ["interpolate", report / "model", file, file, "--out", tmp_path, "--method", "roll"]))) == 1
    )
    assert "cannot interpolate" in capsys.readouterr().err


def test_it_is_scored_and_shown_in_the_report(report):
    metrics, page = json.loads((report / "metrics.json").read_text()), (report / "report.html").read_text()
    scores = metrics["unseen"]["scores"]
    assert list(scores) == ["warp", "roll", "copy", "crop_flip", "trivial"]
    assert scores["roll"]["diversity_resnet18"] > scores["copy"]["diversity_resnet18"]
    assert "unseen/roll/fd_dinov2" in numbers_in(metrics)
    assert all(part in page for part in ("<figcaption>roll", '<th scope="row">roll', "roll: how it rolls"))


def test_the_explorer_offers_it_with_its_slider(report, monkeypatch):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    from hae.explorer.page import build_page

    views = Views(hae.load(report / "model"))
    controls = {getattr(block, "label", None): block for block in build_page(views, "toy").blocks.values()}
    assert [value for _, value in controls["Method"].choices] == ["warp", "roll"]
    assert (controls["Reach"].maximum, controls["Reach"].value) == (16, 8) and "Radius" not in controls
    photo = views.model.photo(IMAGE)
    assert views.neighbours(photo, "roll") == "" != views.neighbours(photo, "warp")
