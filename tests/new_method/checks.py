"""What must hold in a copy of the project that has the method `tint`. `test_new_method.py` runs this file there."""

import base64
import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import hae
from hae.cli import main
from hae.data.glyphs import render_glyph
from hae.data.images import png
from hae.explorer.views import Views
from hae.recipes.presets import SMOKE
from hae.serving import answer
from pipeline.cli.options import parse_options
from pipeline.graph import stages_for
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder
from pipeline.tracking.registry import signature
from tests.helpers import Built, changed, steps_of
from tests.sweeps.in_process import sweep  # noqa: F401

FLAGS = ["--methods", "[tint]", "--tint.gain", "0.5", "--generate.reach", "2"]
IMAGE = render_glyph("A", 0, 32)


@pytest.fixture(scope="module")
def before():
    """The smoke preset's store, as the project without this method built it."""
    return Built(SMOKE, Store(Folder(Path("before").resolve())), read_source(None, None, SMOKE.data, SMOKE.seed))


@pytest.fixture(scope="module")
def copy(before, tmp_path_factory):
    recipe = parse_options(["all", "--preset", "smoke", *FLAGS]).recipe
    run = before.fork(tmp_path_factory.mktemp("tint") / "store", recipe=recipe)
    run.ensure(*(stage.name for stage in stages_for("all", recipe)))
    return run


@pytest.fixture(scope="module")
def model(copy):
    return hae.load(copy.folder("report") / "model")


def test_it_changes_no_stored_key(before):
    for stage in stages_for("all", SMOKE):
        before.artifacts[stage.name] = before.plan(stage.name).reusable()
        assert before.artifacts[stage.name], stage.name


def test_it_trains_with_its_setting_and_resumes(copy):
    assert (copy.recipe.tint.steps, copy.recipe.tint.gain) == (2, 0.5)
    assert copy.plan("tint").key != copy.plan("tint", changed(copy.recipe, "tint.gain", 1.0)).key
    longer = changed(copy.recipe, "tint.steps", 4)
    assert copy.plan("tint", longer).checkpoint(1).step == 2
    resumed = load_file(copy.store.fetch(copy.build("tint", longer)) / "tint.safetensors")
    uninterrupted = copy.training("tint", longer)
    errors = [losses["error"] for losses in steps_of(uninterrupted)]
    assert errors[-1] < errors[0]
    assert torch.equal(resumed["spread"], uninterrupted.state.networks.spread)


def test_it_is_scored_and_shown_in_the_report(copy):
    scores = json.loads((copy.folder("report") / "metrics.json").read_text())["unseen"]["scores"]
    assert list(scores) == ["tint", "copy", "crop_flip", "trivial"]
    assert scores["tint"]["diversity_resnet18"] > scores["copy"]["diversity_resnet18"]
    page = (copy.folder("report") / "report.html").read_text()
    assert all(part in page for part in ("<figcaption>tint", "tint: how far it shifts", "Training: tint"))


def test_its_option_is_a_stored_default_a_keyword_and_a_flag(copy, model, tmp_path, capsys):
    assert model.generate([IMAGE]) == model.generate([IMAGE], reach=2) != model.generate([IMAGE], reach=1)
    IMAGE.save(tmp_path / "a.png")
    arguments = [str(copy.folder("report") / "model"), str(tmp_path / "a.png")]
    assert main(["generate", *arguments, "--out", str(tmp_path / "out"), "--reach", "3"]) == 0
    assert hae.read_image(tmp_path / "out/a-007.png", 32).tobytes() == model.generate([IMAGE], reach=3)[0][7].tobytes()
    assert main(["interpolate", *arguments, arguments[1], "--out", str(tmp_path / "frames")]) == 1
    assert "cannot interpolate" in capsys.readouterr().err


def test_it_is_swept_over_its_option_and_its_setting(sweep):  # noqa: F811
    trials = pd.read_parquet(sweep("sampling", *FLAGS) / "trials.parquet").set_index("reach")
    assert sorted(trials.index) == [0, 1, 2, 3, 4]
    assert trials.diversity_resnet18[4] > trials.diversity_resnet18[0]
    sweep("grid", *FLAGS, "--grid.values", "{tint.lr: [0.01, 0.1]}", "--grid.seeds", "1")
    assert {params.get("tint.lr") for params in sweep.ran} >= {0.01, 0.1}


def test_it_is_served(model):
    assert "reach" in [parameter.name for parameter in signature().params.params]
    ((served,),) = answer(model, [base64.b64encode(png(IMAGE)).decode()], {"n": 1, "reach": 3.0})
    assert base64.b64decode(served) == png(model.generate([IMAGE], 1, reach=3)[0][0])


def test_it_is_timed(capsys):
    rows = ["--only", "tint", "--only", "generate"]
    assert main(["bench", "--preset", "smoke", "--method", "tint", "--seconds", "0", "--json", *rows]) == 0
    assert {name: row["batch"] for name, row in json.loads(capsys.readouterr().out).items()} == {
        "tint": 4,
        "generate": 32,
    }


def test_the_explorer_offers_its_slider(model, monkeypatch):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    from hae.explorer.page import build_page

    controls = {getattr(block, "label", None): block for block in build_page(Views(model), "toy").blocks.values()}
    assert (controls["Reach"].maximum, controls["Reach"].value) == (4, 2)
    assert "Radius" not in controls
