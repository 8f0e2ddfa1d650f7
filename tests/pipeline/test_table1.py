import json
import os
from dataclasses import replace

import pytest
import torch

from hae.configs import with_settings
from hae.data.dataset import Dataset
from hae.edits.options import Edit
from hae.errors import HaeError
from hae.figures.tables import with_interval
from hae.metrics.protocol import FIELD_NAMES, MetricsConfig, held_out, table1_settings
from hae.metrics.published import DATA_SETS, as_published, published_rows
from hae.metrics.scores import Evaluator
from hae.networks import pretrained
from hae.recipes.presets import PRESETS, SMOKE
from pipeline.cli.options import parse_options
from pipeline.execution.job import Source
from pipeline.execution.keys import stage_settings
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.table1 import check_split
from pipeline.pages.table1 import as_text, table1_section
from pipeline.run import main
from pipeline.stages.metrics import read_scores
from sweeps.results.findings import recipe_yaml
from tests.helpers import build_in_process, changed, only, restore_logs, write_classes


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    yield tmp_path
    restore_logs()


@pytest.mark.parametrize("preset", ["gpu", "paper"])
def test_naming_the_data_set_brings_its_protocol_and_changes_no_training(preset):
    plain = PRESETS[preset]
    recipe = parse_options(["all", "--preset", preset, "--metrics.table1", "vggfaces"]).recipe
    assert recipe == replace(plain, metrics=replace(plain.metrics, protocol="field", pool=30, table1="vggfaces"))
    stages = stages_for("all", recipe)
    rebuilt = [stage.name for stage in stages if stage_settings(stage, recipe) != stage_settings(stage, plain)]
    assert rebuilt == ["metrics", "report"]


def test_a_typed_setting_that_breaks_the_protocol_is_refused_and_a_studys_file_gives_way(scratch):
    flags = ["all", "--preset", "gpu", "--metrics.table1", "flowers"]
    with pytest.raises(HaeError, match=r"metrics\.pool must be 10 for Table 1, not 5"):
        parse_options([*flags, "--metrics.pool", "5"])
    (scratch / "best.yaml").write_bytes(recipe_yaml(PRESETS["gpu"]))
    assert parse_options([*flags, "--config", "best.yaml"]).recipe.metrics.protocol == "field"


def test_each_data_set_has_the_counts_and_the_size_of_wavegans_code(tmp_path):
    recipe = changed(changed(SMOKE, "data.glyph_classes", 6), "data.glyph_images", 104)
    data = Dataset(build_in_process(recipe, tmp_path, "data").folder("data"))
    expected = {None: (10, 30, 128), "flowers": (10, 30, 128), "animal_faces": (10, 90, 128), "vggfaces": (30, 70, 64)}
    for name, sizes in expected.items():
        config = MetricsConfig(**table1_settings(name)) if name else MetricsConfig(protocol="field")
        for held in held_out(data, "unseen", recipe.generate, config, 0):
            assert (len(held.references), len(held.real.unique()), config.scored_size(256)) == sizes
            assert sum(held.outputs) == 128
            assert not torch.isin(held.real, held.references).any()
        assert config.scored_size(32) == 32


@pytest.mark.parametrize(("protocol", "size"), [("standard", 256), ("field-lite", 128)])
def test_outputs_references_and_real_images_reach_the_networks_at_one_size(protocol, size):
    config = replace(SMOKE.metrics, protocol=protocol)
    evaluator = Evaluator(config, pretrained.download, torch.device("cpu"))
    sides = []
    for network in evaluator.networks.values():
        network.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[-1]))
    pixels = torch.zeros(1, 3, 256, 256, dtype=torch.uint8)
    evaluator.features(pixels)
    evaluator.measure([pixels], references=pixels)
    assert sides == [size] * 5


@pytest.mark.parametrize("protocol", ["field", "field-lite"])
def test_scores_of_the_first_field_protocol_have_other_keys(protocol):
    """That one took all other real images, and its keys held nothing but the settings."""
    standard = stage_settings(STAGES["metrics"], SMOKE)
    field = stage_settings(STAGES["metrics"], changed(SMOKE, "metrics.protocol", protocol))
    assert field.keys() - standard.keys() == {"metrics.field_version"}


def test_every_missing_file_is_listed_with_its_source_before_any_work(scratch, monkeypatch, capsys):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setenv("TORCH_HOME", str(scratch / "cache"))
    monkeypatch.setattr("torch.hub.download_url_to_file", offline)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: "model.safetensors")
    flags = "--data absent --unseen absent.txt --weights.moco absent.tar --metrics.table1 flowers"
    assert main(["all", "--preset", "paper", *flags.split()]) == 1
    printed = capsys.readouterr()
    listed = [line for line in printed.out.splitlines() if line.startswith("- ")]
    sources = ["vgg/data/flowers/102", "FUNIT", "alexnet-owt", "pixel2style2pixel", "pt_inception", "moco_v2_800ep"]
    assert len(listed) == len(sources)
    assert all(source in line for source, line in zip(sources, listed, strict=True))
    assert printed.err == "error: the 6 files above are missing, so nothing was started\n"
    assert not (scratch / "runs").exists()


def test_data_with_no_unseen_classes_is_refused(scratch, capsys):
    write_classes(scratch / "few", dict.fromkeys("ab", 20))
    assert main(["status", "--preset", "gpu", "--data", "few", "--metrics.table1", "flowers"]) == 1
    assert "these 2 classes are split by image" in capsys.readouterr().err


@pytest.mark.parametrize(("unseen", "warnings"), [(30, 0), (25, 1)])
def test_a_split_of_another_size_than_the_papers_gets_the_flag_that_mends_it(caplog, unseen, warnings):
    roles = {str(number): "unseen" if number < unseen else "seen" for number in range(149)}
    check_split(DATA_SETS["animal_faces"], Source(None, "", roles))
    assert caplog.text.count("--data.unseen_share 0.201") == warnings


def test_the_published_rows_are_of_the_named_data_set_and_claim_no_unknown_size():
    rows = {row["Method"].split()[0]: list(row.values())[1:] for row in published_rows("vggfaces", "FID", "LPIPS")}
    assert rows["HAE"] == ["1", "not stated", "not stated", "not stated", "35.93", "0.5919"]
    assert rows["WaveGAN"] == ["3", "30", "70", "64 px", "4.96", "0.3822"]
    assert "Disco-FUNIT" not in rows


def test_the_papers_edit_is_not_refined():
    assert as_published(Edit("geodesic", {"step": 8, "refine": 50})).options == {"step": 8, "refine": 0}
    assert as_published(Edit("warp", {"keep": 0.9})).options == {"keep": 0.9}


def test_the_unrefined_row_stands_above_the_published_ones_with_the_sizes_that_were_scored(
    built, tmp_path, monkeypatch
):
    assert table1_section(json.loads((built.folder("report") / "metrics.json").read_text())) is None
    # Small networks stand in for Inception and VGG-16, under their names.
    monkeypatch.setattr(MetricsConfig, "feature_network", "dinov2")
    monkeypatch.setattr(MetricsConfig, "distance_network", "resnet18")
    monkeypatch.setattr(MetricsConfig, "names", FIELD_NAMES)
    monkeypatch.setattr("hae.metrics.protocol.FIELD_OUTPUTS", 10)
    settings = {f"metrics.{name}": value for name, value in table1_settings("flowers").items()}
    plain = with_settings(only(SMOKE, "geodesic"), settings | {"generate.refine": 0})
    run = built.fork(tmp_path, recipe=changed(plain, "generate.refine", 2))
    run.ensure("metrics", "report")
    metrics = json.loads((run.folder("report") / "metrics.json").read_text())
    scores = metrics["unseen"]["scores"]
    plain_scores = read_scores(run.store.fetch(run.build("metrics", plain)))["unseen"]["scores"]
    assert "unrefined" not in plain_scores
    assert scores["unrefined"] == plain_scores["geodesic"] != scores["geodesic"]

    lines = [" ".join(line.split()) for line in as_text(table1_section(metrics)).splitlines()]
    assert lines[:2] == ["Table 1: Flowers", "Method Shots References Real images Size FID ↓ LPIPS ↑"]
    assert lines[2].startswith(f"HAE (this run) 1 4 4 32 px {with_interval(scores['unrefined']['fid_legacy'])} (")
    assert lines[3].startswith("HAE, refined (this run)")
    assert lines[-2] == "HAE (published) 1 not stated not stated not stated 50.10 0.4739"
    assert lines[-1].startswith("This run has 2 unseen classes, and the paper 17")
    assert "Table 1: Flowers" in (run.folder("report") / "report.html").read_text()
