import runpy
import sys

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import hae
from hae import ball
from hae.data.dataset import Dataset
from hae.data.images import quantise, to_pil, to_pixels
from hae.data.photos import as_photos
from hae.edits.method import reference_stream
from hae.errors import HaeError
from hae.methods.geodesic import refinement
from hae.recipes.presets import PRESETS
from tests.helpers import PROJECT

UNEDITED = {"method": "geodesic", "radius": 6.2126, "step": 0}


@pytest.fixture
def model(model_folder):
    refinement.refined.cache_clear()
    return hae.load(model_folder, "cpu")


@pytest.fixture(scope="module")
def pixels(built):
    return Dataset(built.folder("data")).pixels(torch.tensor([0, 30]))


def error(images, pixels):
    return float((to_pixels(images).float() - pixels).square().mean())


def test_refining_brings_outputs_to_the_photo_and_leaves_the_model_as_it_was(model, pixels):
    before = model.digest()
    (plain,) = model.generate([pixels[0]], 1, **UNEDITED)
    (refined,) = model.generate([pixels[0]], 1, refine=60, **UNEDITED)
    assert error(refined, pixels[0]) < error(plain, pixels[0]) / 1.5
    assert model.digest() == before
    assert model.generate([pixels[0]], 1, refine=0, **UNEDITED) == [plain]
    assert all(weight.grad is None for weight in model.geodesic.parameters())


def test_the_balls_edit_is_added_to_the_refined_w_plus(model, pixels, monkeypatch):
    drawn = []
    synthesize = model.geodesic.synthesize
    monkeypatch.setattr(model.geodesic, "synthesize", lambda w, *rest: drawn.append(w) or synthesize(w, *rest))
    for refine in (0, 6):
        model.generate([pixels[0]], 3, radius=4.0, refine=refine)
    plain, refined = drawn
    assert not torch.allclose(plain[0], plain[1], atol=1e-3)
    assert not torch.allclose(refined, plain, atol=1e-3)
    assert_close(refined - refined[0], plain - plain[0], atol=1e-4, rtol=0)


def test_several_references_and_both_ends_of_an_interpolation_each_come_back(model, pixels):
    (in_turn,) = model.generate([list(pixels)], 2, refine=60, **UNEDITED)
    frames = model.geodesic.interpolate(*as_photos(pixels), 3, {"radius": 6.2126, "refine": 60})
    ends = to_pil(torch.stack([*frames])[::2])
    for outputs in (in_turn, ends):
        assert error(outputs, pixels) < error(outputs, pixels.flip(0)) / 1.5


def test_a_refinement_is_reused_by_other_edits_and_equal_models_only(model, model_folder, pixels):
    model.generate([pixels[0]], 1, refine=3)
    other = hae.load(model_folder, "cpu")
    other.generate([pixels[0]], 2, seed=1, radius=5.0, refine=3)
    assert len(refinement.refined.cache) == 1
    other.geodesic.generator.constant.add_(1)
    other.generate([pixels[0]], 1, refine=3)
    assert len(refinement.refined.cache) == 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_refines_where_the_caller_has_turned_gradients_off(model, model_folder, pixels, mode):
    expected = model.generate([pixels[0]], 2, refine=6)
    refinement.refined.cache_clear()
    with mode():
        assert hae.load(model_folder, "cpu").generate([pixels[0]], 2, refine=6) == expected


def test_references_that_are_refined_together_get_their_own_outputs(model, pixels):
    edit = model.edit(refine=6, radius=5.0)
    draws = [reference_stream([photo], 0) for photo in as_photos(pixels)]
    together = model.geodesic.generate_each(pixels, [2, 3], draws, edit.options)
    for reference, outputs in zip(pixels, together, strict=True):
        assert (outputs.float() - model.outputs(reference, len(outputs), 0, edit)).abs().mean() < 1


def test_new_models_refine_but_the_papers():
    assert {name for name, recipe in PRESETS.items() if not recipe.generate.refine} == {"paper", "smoke"}


def test_codes_are_perturbed_and_interpolated_at_the_radius(model, pixels):
    z = model.embed(list(pixels))
    moved = model.perturb(z, radius=5.0, step=3.0).double()
    assert_close(ball.distance(moved, ball.rescale(z.double(), 5.0)), torch.full((2,), 3.0).double(), atol=0.01, rtol=0)
    assert not torch.equal(model.perturb(z, seed=1), model.perturb(z))

    path = model.interpolate(z, 5, radius=5.0).double()
    assert_close(path[::4], ball.rescale(z.double(), 5.0), atol=1e-4, rtol=0)
    strides = ball.distance(path[:-1], path[1:])
    assert_close(strides, strides.mean().expand(4), atol=0.01, rtol=0)
    with pytest.raises(HaeError, match="ends must hold two points"):
        model.interpolate(z[:1])
    with pytest.raises(HaeError, match="z must have shape"):
        model.perturb(z[0])


def test_the_example_draws_its_edits(model, model_folder, pixels, tmp_path, monkeypatch):
    files = [str(tmp_path / f"{name}.png") for name in ("first", "second", "edits")]
    for image, file in zip(to_pil(pixels), files, strict=False):
        image.save(file)
    monkeypatch.setattr(sys, "argv", ["edit_codes.py", str(model_folder), *files[:2], "--out", files[2]])
    runpy.run_path(str(PROJECT / "examples/edit_codes.py"), run_name="__main__")
    last = to_pixels([Image.open(files[2])])[..., -34:-2, -34:-2]
    end = model.interpolate(model.embed(files[:2]), 2, radius=6.2)[1:]
    assert_close(last.int(), quantise(model.synthesize(model.decode(end))).int(), atol=2, rtol=0)
