"""The tiny decoder, wherever a method goes."""

import base64
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close
from torchvision import tv_tensors

import hae
from hae.bench.workbench import Workbench, endless
from hae.cli import main
from hae.data.dataset import Dataset
from hae.data.glyphs import render_glyph
from hae.data.images import png, to_pixels
from hae.data.photos import as_photos
from hae.errors import HaeError, HaeWarning
from hae.figures.config import ReportConfig
from hae.methods.diffusion import copies
from hae.methods.implementation import ReportInputs
from hae.recipes.presets import PHOTOS, PHOTOS_GPU, PRESETS
from hae.seeding import stream
from hae.serving import answer
from hae.training.job import ORIGIN, Job
from pipeline.cli.options import parse_options
from pipeline.graph import stages_for
from pipeline.inputs.origin import ensure_origin
from pipeline.models import load_model
from sweeps.axes import Studied
from sweeps.execution.sweep import Sweep
from sweeps.execution.trials import Result, carry_out
from sweeps.studies import losses
from tests.helpers import build_in_process, write_classes
from tests.sweeps.in_process import sweep  # noqa: F401

A, B = (render_glyph(character, 0, 32).convert("RGB") for character in "AB")
QUICK = {"sampling_steps": 3}


def recipe_of(*arguments, preset="smoke"):
    return parse_options(["all", "--preset", preset, *map(str, arguments)]).recipe


def test_only_photos_gpu_trains_it_unless_it_is_named():
    assert [name for name, recipe in PRESETS.items() if "diffusion" in recipe.methods] == ["photos-gpu"]
    assert (
        replace(PHOTOS_GPU, methods=PHOTOS.methods, diffusion=PHOTOS.diffusion, neighbours=PHOTOS.neighbours) == PHOTOS
    )
    small = recipe_of("--methods", "[diffusion]", preset="photos")
    assert (small.generate.method, small.diffusion.network.size) == ("diffusion", 32)


def test_the_report_scores_it_and_checks_it_for_copies(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    assert "diffusion" in metrics["unseen"]["scores"]
    assert metrics["diffusion"]["copies"]["pixels"]["outputs"]["least"] > 0.05
    page = (folder / "report.html").read_text()
    assert "does it copy training images?" in page and "Many outputs lie closer" not in page


def test_a_decoder_that_hands_back_training_images_is_found_out(trained, model, monkeypatch):
    data = Dataset(trained.folder("data"))
    method = model.method("diffusion")
    copied = data.training().rows[-1:]
    monkeypatch.setattr(copies, "READ_TOGETHER", 7)
    monkeypatch.setattr(method, "generate_each", lambda pixels, *_: [data.pixels(copied)] * len(pixels))
    findings = copies.measure(method, data, 0, {})
    for measure in copies.MEASURES:
        assert findings[measure]["outputs"]["close"] == 1 > 0.2 > findings[measure]["real"]["close"]
        assert {pair["seen"] for pair in findings[measure]["pairs"]} == {int(copied)}
    inputs = ReportInputs(data, 0, trained.recipe.generate, ReportConfig(), {"copies": findings})
    assert "Many outputs lie closer" in copies.sections(method, inputs)[0].text


@pytest.mark.parametrize("option", [{"guidance": 15.0}, {"variation": "class"}, {"sampling_steps": 4}, {"seed": 1}])
def test_each_option_changes_the_outputs(model, option):
    usual = model.generate([A], 1, **QUICK)
    assert usual == model.generate([A], 1, **QUICK) != model.generate([A], 1, **QUICK | option)


@pytest.mark.parametrize("option", [{"guidance": -1}, {"variation": "none"}, {"sampling_steps": 1}])
def test_a_wrong_option_is_refused(model, option):
    with pytest.raises(HaeError, match=f"{next(iter(option))} must be"):
        model.generate([A], **option)


def test_references_are_used_in_turn_whatever_the_batch(model, monkeypatch):
    method = model.method("diffusion")
    pixels = to_pixels([A, B])
    options = model.edit(guidance=15.0, **QUICK).options

    def drawn(photos):
        return torch.stack([*method.generate(photos, 5, stream(0), options)]).int()

    first, second = (drawn([photo]) for photo in as_photos(pixels))
    assert (first - second).abs().amax((1, 2, 3)).min() > 1
    together = method.generate_each(pixels, [2, 3], [stream(0), stream(0)], options)
    assert_close(torch.cat(together).int(), torch.cat([first[:2], second[:3]]), atol=1, rtol=0)
    monkeypatch.setattr(type(method), "batch", 3)
    expected = torch.stack([first[0], second[1], first[2], second[3], first[4]])
    assert_close(drawn(as_photos(pixels)), expected, atol=1, rtol=0)


def test_a_larger_photo_gets_an_enlarged_drawing_and_masks_are_left_alone(model):
    with pytest.warns(HaeWarning, match="draws at 32 px"):
        assert model.generate([A.resize((90, 60))], 1, size="original", **QUICK)[0][0].size == (90, 60)
    transform = model.transform(1, **QUICK)
    assert transform(A) != A
    with pytest.warns(HaeWarning, match="diffusion cannot move masks"):
        assert transform(A, tv_tensors.Mask(torch.zeros(32, 32)))[0] == A


def test_the_command_and_the_server_give_the_same_images(folder, model, tmp_path, capsys, monkeypatch):
    (expected,) = model.generate([A], 2, guidance=2, variation="class", sampling_steps=3)
    A.save(tmp_path / "a.png")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    flags = ["-n", "2", "--guidance", "2", "--variation", "class", "--sampling-steps", "3"]
    assert main(["generate", str(folder / "model"), str(tmp_path / "a.png"), "--out", str(tmp_path / "o"), *flags]) == 0
    assert "100%" in capsys.readouterr().err
    assert Image.open(tmp_path / "o/a-001.png").tobytes() == expected[1].tobytes()
    parameters = {"n": 2, "guidance": 2.0, "variation": "class", "sampling_steps": 3}
    (served,) = answer(model, [base64.b64encode(png(A)).decode()], parameters)
    assert base64.b64decode(served[1]) == png(expected[1])


@pytest.mark.filterwarnings("default::hae.errors.HaeWarning")
def test_augment_shrinks_the_real_images_to_the_drawings_size_unless_told_otherwise(folder, tmp_path, capsys):
    data = write_classes(tmp_path / "data", {"a": 2, "b": 1})

    def sizes(out, *flags):
        assert main(["augment", str(folder / "model"), str(data), "--out", str(out), "--sampling-steps=2", *flags]) == 0
        return [Image.open(file).size for file in out.rglob("*.png")]

    assert sizes(tmp_path / "plain") == [(32, 32)] * 8
    assert "blur" not in capsys.readouterr().err
    assert sizes(tmp_path / "large", "--size", "original") == [(40, 40)] * 8
    assert "blur means a rare class" in capsys.readouterr().err


def test_from_keeps_the_decoder_for_data_of_another_size(folder, tmp_path):
    recipe = recipe_of("--from", folder / "model", "--methods", "[diffusion]", "--data.resolution", 64)
    assert not {"neighbours", "diffusion"} & {stage.name for stage in stages_for("all", recipe)}
    assert not Studied(recipe).has_losses
    built = build_in_process(recipe, tmp_path, "data", origin=folder / "model")
    model = load_model(built.job("generate"))
    stored = hae.load(folder / "model", "cpu").method("diffusion")
    assert_close(model.method("diffusion").state_dict(), stored.state_dict(), atol=0, rtol=0)
    assert model.generate([A], 1, **QUICK)[0][0].size == (64, 64)


def test_init_trains_on_from_the_decoder(trained, folder, tmp_path):
    recipe = recipe_of("--init", folder / "model", "--methods", "[diffusion]")
    assert Studied(recipe).fine_tunes
    built = build_in_process(recipe, tmp_path, "neighbours", origin=folder / "model")
    nets = built.training("diffusion").state.networks
    stored = load_file(trained.folder("diffusion") / "diffusion.safetensors")
    for network in (nets.denoiser, nets.average):
        assert all(torch.equal(weight, stored[key]) for key, weight in network.state_dict(prefix="denoiser.").items())


def test_a_start_brings_its_method_and_its_size_which_cannot_be_changed(folder):
    recipe = recipe_of("--from", folder / "model", preset="photos")
    assert (recipe.trained, recipe.diffusion.network.width) == (PHOTOS_GPU.trained, 64)
    with pytest.raises(HaeError, match=r"diffusion\.network\.size is 32 in the weights of --init"):
        recipe_of("--init", folder / "model", "--diffusion.network.size", 64)
    with pytest.raises(HaeError, match="need diffusion among the methods"):
        recipe_of("--from", folder / "model", "--methods", "[geodesic]")


def test_the_bench_builds_it_with_no_download(trained, tmp_path):
    model = Workbench(Job(endless(trained.recipe, None)), tmp_path).model("diffusion")
    assert len(model.generate([A], 2, **QUICK)[0]) == 2


@pytest.mark.slow
def test_the_explorer_offers_its_options(model, monkeypatch):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    from hae.explorer.page import build_page
    from hae.explorer.views import Views

    controls = {getattr(block, "label", None): block for block in build_page(Views(model), "toy").blocks.values()}
    assert [controls[label].value for label in ("Guidance", "Variation", "Sampling steps")] == [3.5, "similar", 8]


@pytest.mark.slow
def test_the_sampling_study_varies_its_options(sweep):  # noqa: F811
    sweep("sampling", "--methods", "[diffusion]", "--sampling.values", "{generate.variation: [photo, similar]}")
    assert {params.get("variation") for params in sweep.ran} >= {"photo", "similar"}


@pytest.mark.slow
def test_a_trial_of_the_losses_study_fine_tunes_it(trained, folder, tmp_path):
    recipe = recipe_of("--init", folder / "model", "--methods", "[diffusion]", "--generate.sampling_steps", 2)
    built = trained.fork(tmp_path)
    weights = built.plan("metrics").inputs | {ORIGIN: ensure_origin(built.store, recipe, str(folder / "model"))}
    study = SimpleNamespace(weights=weights, lease=SimpleNamespace(store=built.store))
    method = Studied(recipe)
    job = Sweep.job(study, recipe, {name: built.artifacts[name] for name in method.shared}, method.networks)
    config = losses.LossesConfig(rungs=2, values="{generate.guidance: [1, 3]}")
    trial = losses.trial_maker(job, config)({"lr": 1e-3})
    carry_out(trial, lambda *_: None)
    result = Result.read(trial)
    assert [values["steps"] for values in result.history.values()] == [3, 6]
    assert [row["guidance"] for row in result.curve] == [1, 3]
