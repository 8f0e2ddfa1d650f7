"""Training on more than the seen classes: `--final`, and the `paper` preset."""

import json

import pytest

import hae
from hae.data.dataset import Dataset
from hae.errors import HaeError
from hae.methods.geodesic import published
from hae.recipes.presets import PAPER, SMOKE
from pipeline.cli.options import parse_options
from pipeline.cli.startup import networks_of
from pipeline.cli.status import stage_states
from pipeline.graph import CHOSEN, final_stages, stages_for
from pipeline.tracking.registry import standing, verdict
from tests.helpers import build_in_process, changed


def read(built, stage, file):
    return json.loads((built.folder(stage) / file).read_text())


@pytest.fixture(scope="module")
def final(built, tmp_path_factory):
    chosen = {name: built.artifacts[name] for name in CHOSEN if name in built.artifacts}
    final = built.fork(tmp_path_factory.mktemp("final"), source=built.source.all_seen(), artifacts=chosen)
    for stage in final_stages(SMOKE):
        final.artifacts[stage.name] = final.build(stage.name)
    return final


def test_the_final_model_is_trained_on_every_image_and_keeps_the_choosing_runs_settings_and_scores(built, final):
    data = Dataset(final.folder("data"))
    assert data.training().rows.tolist() == list(range(len(data.ids)))
    expected = read(built, "report", "model/config.json")
    expected["methods"]["warp"]["classes"] = sorted(built.source.roles)
    assert read(final, "final", "model/config.json") == expected
    weights = "model/model.safetensors"
    assert final.artifacts["final"].files[weights] != built.artifacts["report"].files[weights]
    for stage in ("stylegan2", "psp", "hae", "warp"):
        assert final.artifacts[stage].digest != built.artifacts[stage].digest
    metrics = read(final, "final", "metrics.json")
    assert metrics.pop("final")["classes"] == 9
    assert metrics == read(built, "report", "metrics.json")
    assert "trained again on every class" in (final.folder("final") / "report.html").read_text()
    assert hae.load(final.folder("final") / "model", "cpu").resolution == 32


def test_status_follows_the_final_run_too(built, final):
    options = parse_options(["status", "--preset", "smoke", "--final"])
    lines = [line for line in stage_states(options, final.store, built.source) if "every class" in line[2]]
    assert [line[:2] for line in lines] == [(stage.name, "done") for stage in final_stages(SMOKE)]
    with pytest.raises(HaeError, match="--final goes with all or status"):
        parse_options(["psp", "--final"])


def test_the_final_model_takes_the_alias_from_the_one_that_chose_it_and_not_the_reverse(built, final):
    chosen, retrained = (
        standing(read(*place, "metrics.json"), "data") for place in ((built, "report"), (final, "final"))
    )
    assert verdict(retrained, chosen)[0]
    assert not verdict(chosen, retrained)[0]
    assert not verdict(retrained, retrained)[0]
    assert not verdict(retrained, chosen | {"hae.merit": "9"})[0]


def test_the_paper_preset_is_the_published_model_with_none_of_our_methods():
    assert (PAPER.stylegan2, PAPER.psp, PAPER.hae) == (published.STYLEGAN2, published.PSP, published.HAE)
    assert (PAPER.data.resolution, PAPER.data.fit, PAPER.data.train_on_validation) == (256, "squash", True)
    assert (PAPER.generate.method, PAPER.generate.radius, PAPER.generate.step) == ("geodesic", 6.21, 8)
    assert (PAPER.metrics.protocol, PAPER.methods) == ("field", ("geodesic",))
    stages = stages_for("all", PAPER)
    assert not {"warp", "calibrate"} & {name for stage in stages for name in (stage.name, *stage.needs)}
    networks = networks_of(stages, parse_options(["all", "--preset", "paper"]))
    assert networks == {"arcface", "moco", "alexnet", "vgg16", "inception", "dinov2", "resnet18"}


def test_the_validation_classes_can_be_trained_on_but_their_scores_then_compete_with_no_others(built, tmp_path):
    data = Dataset(build_in_process(changed(SMOKE, "data.train_on_validation", True), tmp_path, "data").folder("data"))
    trained = {data.ids[row].partition("/")[0] for row in data.training().rows.tolist()}
    assert trained == data.roles.keys() - set(data.scored("unseen")) > set(data.scored("validation"))

    metrics = read(built, "report", "metrics.json")
    honest = standing(metrics, "data")
    metrics["config"]["data"]["train_on_validation"] = True
    assert not verdict(standing(metrics, "data") | {"hae.merit": "9"}, honest)[0]
