"""`analogy` through the pipeline."""

import json
from dataclasses import replace

import pytest
from safetensors.torch import load_file

import hae
from hae.data.glyphs import render_glyph
from hae.errors import HaeError
from hae.model import Model
from hae.saving.folder import read_model
from pipeline.cli.options import parse_options
from pipeline.graph import final_stages, stages_for
from pipeline.tracking.registry import signature
from sweeps.catalogue import studies

IMAGE = render_glyph("A", 0, 32)


@pytest.fixture(scope="module")
def run(built, tmp_path_factory):
    flags = "all --preset smoke --methods [warp,analogy] --generate.method analogy --analogy.guides 20"
    flags += " --generate.strength 0.7 --generate.mirror false"
    run = built.fork(tmp_path_factory.mktemp("analogy"), recipe=parse_options(flags.split()).recipe)
    for stage in stages_for("all", run.recipe):
        run.artifacts[stage.name] = run.plan(stage.name).reusable() or run.build(stage.name)
    return run


def test_adding_it_trains_nothing_again_and_it_is_calibrated_and_scored(run, built):
    assert all(run.artifacts[name] == built.artifacts[name] for name in ("warp", "calibrate"))
    metrics = json.loads((run.folder("report") / "metrics.json").read_text())
    scores = metrics["unseen"]["scores"]
    assert scores["analogy"] != scores["warp"] and scores["analogy"]["diversity_resnet18"] > 0
    assert metrics["analogy"]["curve"]["strengths"] == [0.5, 1.0]
    assert "analogy: strength and keep" in (run.folder("report") / "report.html").read_text()
    assert [stage.name for stage in final_stages(run.recipe)] == ["data", "warp", "analogy", "final"]


def test_the_model_holds_its_network_and_a_bounded_set_of_guides(run, monkeypatch):
    stored = load_file(run.folder("analogy") / "analogy.safetensors")
    own = {key: tuple(value.shape) for key, value in stored.items() if not key.startswith("network.")}
    assert own == {"guides": (20, 16, 16, 16), "descriptors": (20, 384), "axes": (16, 384)}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    (made,) = hae.load(run.folder("report") / "model").generate([IMAGE], 2, size=50)
    assert [image.size for image in made] == [(50, 50)] * 2
    with pytest.raises(HaeError, match="guides"):
        replace(run.recipe.analogy, guides=8193)


def test_keep_selects_the_default_method_if_that_takes_it(run, model_folder):
    assert hae.load(run.folder("report") / "model").edit(keep=1).method == "analogy"
    config, weights = read_model(model_folder)
    assert (
        Model(replace(config, method="geodesic"), weights, run.job("data").compute.device).edit(keep=1).method == "warp"
    )


def test_the_model_stores_its_default_strength_and_mirror(run):
    model = hae.load(run.folder("report") / "model")
    assert model.edit().options == {"strength": 0.7, "mirror": False}
    assert model.edit(keep=0.8).options == {"keep": 0.8, "mirror": False}
    parameters = {each.name: each.dtype.name for each in signature().params.params}
    assert (parameters["strength"], parameters["mirror"]) == ("double", "boolean")


def test_only_the_studies_of_training_losses_do_not_apply(run, built):
    assert studies(built.recipe, built.recipe).keys() - studies(run.recipe, run.recipe).keys() == {"losses", "ablation"}
