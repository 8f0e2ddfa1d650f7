"""`analogy` with no training, on the real ResNet-18."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import hae
from hae.cli import main
from hae.errors import HaeError
from hae.explorer.uploads import sample_photo
from hae.methods.analogy.grids import half_sides, positions, read, similarity
from hae.methods.analogy.search import LATTICE, search
from hae.seeding import stream

FLOWER = sample_photo().resize((192, 128))


@pytest.fixture(scope="module")
def model():
    return hae.load("builtin", "cpu")


def values(images):
    return np.stack([np.asarray(image) for image in images]).astype(float)


def sharpness(images):
    return np.abs(np.diff(values(images), axis=2)).mean((1, 2, 3))


def test_the_search_finds_a_shifted_and_mirrored_map():
    reference, shift = torch.randn(8, 16, 16, generator=stream(0)), torch.tensor([2.0, -1.0])
    points = (positions(reference) * torch.tensor([-1, 1]) + shift) / half_sides(reference)
    poses = similarity(torch.tensor([[0.3, 0, 0]]), torch.zeros(1, 3), torch.tensor([[0, 0, 1]]))
    matches = search(read(reference[None], points[None]), [reference], poses, torch.zeros(1, LATTICE**2, 2))
    errors = (matches.points()[0] - points).abs().amax((1, 2, 3))
    assert errors.max() <= 0.51 / 8  # Half a cell.


def test_outputs_are_new_and_as_sharp_as_the_photo(model):
    (made,) = model.generate([FLOWER])
    assert {image.size for image in made} == {FLOWER.size} and model.methods == ("analogy",)
    pixels = values([FLOWER, *made])
    apart = np.abs(pixels[:, None] - pixels).mean((2, 3, 4)) + 255 * np.eye(len(pixels))
    assert apart.min() > 10
    assert np.median(sharpness(made)) > 0.7 * sharpness([FLOWER])[0]


def test_fine_texture_survives_at_a_size_that_the_search_never_sees(model):
    grain = Image.fromarray(np.random.default_rng(0).integers(64, 192, (300, 400), np.uint8)).resize((800, 600))
    (made,) = model.generate([grain], 4)
    assert sharpness(made).min() > 0.7 * sharpness([grain.convert("RGB")])[0]
    assert not np.ptp(values(made), axis=3).any()


def test_a_small_scratch_survives_and_moves(model):
    plate = Image.fromarray(np.random.default_rng(0).integers(90, 110, (200, 200), np.uint8))
    ImageDraw.Draw(plate).line((140, 40, 150, 75), 250, 3)
    bright = values(model.generate([plate], 16)[0])[..., 0] > 200
    assert (bright.sum((1, 2)) > 0.4 * (np.asarray(plate) > 200).sum()).all()
    assert np.std([np.nonzero(each)[1].mean() for each in bright]) > 10


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (500, 2), (2, 500), (64, 64)])
def test_a_flat_image_stays_flat_whatever_its_shape(model, size):
    (made,) = model.generate([Image.new("RGB", size, (200, 30, 90))], 3)
    assert {image.size for image in made} == {size}
    assert np.abs(values(made) - (200, 30, 90)).max() <= 1


def test_keep_acts_over_its_whole_range(model):
    changes = [
        np.abs(values(model.generate([FLOWER], 16, keep=keep)[0]) - values([FLOWER])).mean()
        for keep in (1, 0.999, 0.9, 0)
    ]
    assert changes[0] == 0 and changes == sorted(set(changes))


def test_several_references_pool_their_patches(model, monkeypatch):
    fields, photos = [], [model.photo(FLOWER), model.photo(FLOWER.rotate(180))]
    monkeypatch.setattr("hae.methods.analogy.method.apply_field", lambda field, *_: fields.append(field))
    list(model.sample(photos, 16, 0, model.edit()))
    assert any({layer.source for layer in field.layers} == {0, 1} for field in fields)


def test_references_of_different_shapes_keep_their_own(model):
    references = [FLOWER, FLOWER.convert("L").resize((50, 90))]
    (made,) = model.generate([references], 4)
    assert [image.size for image in made] == [image.size for image in references] * 2


def test_the_command_needs_only_a_photo_and_a_folder_of_that_name_comes_first(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FLOWER.save("rose.png")
    assert main(["generate", "builtin", "rose.png", "--out", "new", "-n", "2"]) == 0
    assert Image.open("new/rose-001.png").tobytes() == model.generate([FLOWER], 2)[0][1].tobytes()
    assert main(["interpolate", "builtin", "rose.png", "rose.png", "--out", "new"]) == 1
    assert "cannot interpolate" in capsys.readouterr().err
    (tmp_path / "builtin").mkdir()
    with pytest.raises(HaeError, match="not a model folder"):
        hae.load("builtin")
