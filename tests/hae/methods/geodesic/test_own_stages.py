"""Our own checkpoints and stage outputs, as --from, --init and `hae import` take them."""

import shutil

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import hae
from hae import cli
from hae.errors import HaeError
from hae.methods.geodesic.importing import read_checkpoint
from hae.recipes.presets import SMOKE
from pipeline.cli.options import parse_options
from pipeline.graph import skipped
from pipeline.inputs.origin import read_start
from pipeline.inputs.upload import upload_origin
from pipeline.store.checkpoints import list_checkpoints
from tests.helpers import build_in_process


def checkpoint_of(built, stage):
    return built.store.storage.root / list_checkpoints(built.store, built.artifacts[stage].attempt.folder)[0].name


def assert_holds(imported, part, folder):
    assert_close(imported.part(part), load_file(folder / f"{part}.safetensors"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("stage", "sources"),
    [
        ("stylegan2", {"generator": "stylegan2"}),
        ("psp", {"generator": "psp", "encoder": "psp"}),
        ("hae", {"generator": "psp", "encoder": "psp", "autoencoder": "hae"}),
    ],
)
def test_a_stage_gives_the_networks_that_it_handed_on(built, stage, sources):
    out = built.folder(stage)
    for path in (out, out.parent, min(out.glob("*.safetensors")), checkpoint_of(built, stage)):
        for imported in (read_checkpoint(path), read_start(f"{path}", tuned=True).imported):
            assert imported.networks == tuple(sources)
            assert imported.generator == SMOKE.stylegan2.generator
            assert stage != "stylegan2" or imported.part("discriminator")
            for part, source in sources.items():
                assert_holds(imported, part, built.folder(source))


def test_a_run_goes_on_from_a_copied_checkpoint_and_its_hae_can_be_imported_in_turn(built, tmp_path):
    copy = shutil.copy(checkpoint_of(built, "psp"), tmp_path)
    flags = ["--hae.inner_start", "true", "--hae.steps", "8", "--hae.stop_at", "2", "--hae.best_every", "1"]
    recipe = parse_options(["all", "--preset", "smoke", "--from", copy, *flags]).recipe
    assert skipped(recipe) == ["stylegan2", "psp"]
    built.fork(tmp_path / "store")
    run = build_in_process(recipe, tmp_path / "store", "hae", origin=copy)
    imported = read_checkpoint(checkpoint_of(run, "hae"))
    assert_holds(imported, "encoder", built.folder("psp"))
    assert_holds(imported, "autoencoder", run.folder("hae"))

    digest = read_start(str(run.folder("hae")), tuned=False).digest
    assert read_start(upload_origin(run.store, digest, str(run.folder("hae"))), tuned=False).digest == digest


def test_the_command_makes_a_model_of_a_stage(built, model_folder, tmp_path):
    assert cli.main(["import", str(built.folder("hae")), "--out", str(tmp_path / "model")]) == 0
    picture = [built.folder("hae") / "picture.png"]
    ours, whole = (hae.load(folder, "cpu") for folder in (tmp_path / "model", model_folder))
    assert_close(ours.embed(picture), whole.embed(picture))
    assert_close(ours.geodesic.seen_codes, whole.geodesic.seen_codes)


def test_what_cannot_be_read_is_refused_with_its_reason(built, tmp_path):
    (tmp_path / "short.safetensors").write_bytes(checkpoint_of(built, "psp").read_bytes()[:-100])
    refused = {
        built.folder("warp"): "it is of the stage warp",
        shutil.copy(checkpoint_of(built, "hae"), tmp_path): "where it lies in its store",
        shutil.copy(built.folder("psp") / "encoder.safetensors", tmp_path): "it is no checkpoint",
        tmp_path / "short.safetensors": "cut short",
        tmp_path / "absent.safetensors": "cannot be opened",
        built.folder("psp").parent.with_name("1-20200101000000-abcdef"): "no finished outputs",
    }
    for path, reason in refused.items():
        with pytest.raises(HaeError, match=f"cannot import .*{reason}"):
            read_start(str(path), tuned=False)
