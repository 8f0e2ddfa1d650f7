"""`analogy` with no training."""

from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from sklearn.datasets import load_sample_image

import hae
from hae.cli import main
from hae.data.images import to_pil, to_pixels
from hae.errors import HaeError
from hae.explorer.uploads import sample_photo
from hae.methods.analogy.grids import half_sides, positions, read, similarity
from hae.methods.analogy.search import LATTICE, search
from hae.methods.analogy.variation import measure_variation
from hae.seeding import stream
from tests.sources import read_source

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


def test_the_finest_grain_survives_a_data_sets_edits():
    plates = torch.randint(100, 140, (8, 1, 128, 128), generator=stream(0), dtype=torch.uint8).expand(-1, 3, -1, -1)
    model = hae.load("builtin", "cpu")
    assert model.guide(lambda: plates)
    (plate,) = to_pil(plates[:1])
    assert sharpness(model.generate([plate], 8)[0]).mean() > 0.72 * sharpness([plate])[0]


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


def test_several_references_stand_side_by_side(model):
    red, green = (disc((80, 40), 14, colour, (160, 80)) for colour in ("red", "lime"))
    made = values(model.generate([[red, green]], 16)[0])
    shows = (made[..., :2] > 150).any((1, 2))
    assert shows.all(1).any() and shows[::2, 0].all() and shows[1::2, 1].all()


def disc(centre, radius, colour="white", size=(128, 128)):
    image = Image.new("RGB", size, (20, 20, 60))
    ImageDraw.Draw(image).circle(centre, radius, colour)
    return image


def areas(mask):
    """Of its connected parts, without specks."""
    counts = np.bincount(ndimage.label(mask)[0].ravel())[1:]
    return counts[counts > 8]


@pytest.mark.parametrize("strength", [1, 2])
def test_a_face_keeps_two_eyes_and_one_nose(model, strength):
    face = Image.new("RGB", (128, 128), (90, 90, 90))
    for x in (34, 94):
        ImageDraw.Draw(face).circle((x, 40), 10, "red")
    ImageDraw.Draw(face).rectangle((56, 56, 72, 84), "lime")
    ImageDraw.Draw(face).rectangle((40, 98, 88, 106), "blue")
    for made in values(model.generate([face], 32, strength=strength)[0]):
        parts = made - made.mean(2, keepdims=True) > 60
        assert [len(areas(parts[..., channel])) for channel in range(3)] == [2, 1, 1]


@pytest.mark.parametrize(("radius", "counts"), [(14, {1, 2}), (44, {1})])
def test_a_subject_is_repeated_only_where_the_copies_fit_apart(model, radius, counts):
    masks = values(model.generate([disc((64, 64), radius)], 32)[0])[..., 0] > 120
    assert {len(areas(mask)) for mask in masks} == counts
    # Half a disc, or two that have fused, would be twice as long as wide.
    boxes = [mask[box].shape for mask in masks for box in ndimage.find_objects(ndimage.label(mask)[0])]
    assert max(max(box) / min(box) for box in boxes) < 1.7


def test_a_building_keeps_its_straight_lines_and_a_flower_is_bent(model):
    def bend(image):
        fields = model.method("analogy").fields(model.photo(image), 8, stream(0), {"strength": 1})
        return max(float(layer.flow.abs().max()) for field in fields for layer in field.layers)

    assert bend(Image.fromarray(load_sample_image("china.jpg"))) == 0 < bend(FLOWER)


def test_it_learns_from_a_data_set_how_far_to_move_and_relight(shared):
    def variation(name):
        images = [image for _, image in islice(read_source(shared / f"data/{name}.zip", 32), 0, 900, 9)]
        return measure_variation(to_pixels(images))

    faces, steel = variation("yaleb-32px"), variation("neu-200px")
    assert faces.movement < steel.movement and faces.light > 1.5 * steel.light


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
