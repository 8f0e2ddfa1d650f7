"""What every method that edits pixels promises: its subject shows, and its options act."""

from base64 import b64decode, b64encode
from io import BytesIO
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import hae
from hae.cli import main
from hae.data.photos import Photo
from hae.edits.fields import Field, Layer, affine_field
from hae.edits.keep import Calibration
from hae.edits.options import Option
from hae.edits.subjects import VISIBLE, WHOLE, Subject
from hae.errors import HaeError
from hae.explorer.uploads import sample_photo
from hae.methods import METHODS, checked_edit
from hae.methods.analogy.features import feature_network
from hae.methods.analogy.guides import fit_guides
from hae.methods.analogy.method import AnalogyModelConfig, stored_weights
from hae.methods.auto.method import AutoModelConfig
from hae.methods.declaration import Declaration
from hae.metrics.calibration import likeness
from hae.model import Model
from hae.networks.pretrained import download
from hae.saving.config import ModelConfig
from hae.serving import answer

FLOWER = sample_photo().resize((96, 64))
# As among a few easy classes, where no edit loses the class.
FLAT_CURVE = Calibration((0.5, 1.0), (1.0, 1.0), 1.0)
NAMES = ["builtin", "analogy", "auto"]


class Blobs:
    """Training images whose layouts have nothing of the references' subjects."""

    rows = range(12)

    def pixels(self, items):
        coarse = torch.randint(256, (len(items), 3, 4, 4), generator=torch.Generator().manual_seed(0))
        return torch.nn.functional.interpolate(coarse.byte(), 64, mode="bilinear")


@pytest.fixture(scope="module")
def models():
    network = feature_network(download("resnet18")).eval()
    weights = {
        "analogy": stored_weights(network, fit_guides(network, Blobs(), 12, 0)),
        "auto": {"tone_changes": torch.zeros(256, 2)},
    }
    components = (("crop", 2.0), ("turn", 1.0), ("upside_down", 1.0))
    configs = {
        "analogy": AnalogyModelConfig(12, True, FLAT_CURVE),
        "auto": AutoModelConfig(components, ((0.5, 0.25, 0.25),), (1.0,), True),
    }
    trained = {
        name: Model(ModelConfig(128, {name: config}, name, size="original"), weights, torch.device("cpu"))
        for name, config in configs.items()
    }
    return trained | {"builtin": hae.load("builtin", "cpu")}


def values(images):
    return np.stack([np.asarray(image) for image in images]).astype(float)


def plate(line, colour):
    """Grainy steel in uneven light, with one defect."""
    grain = np.random.default_rng(0).normal(0, 3, (128, 128))
    image = Image.fromarray((np.linspace(105, 125, 128) + grain).astype(np.uint8))
    ImageDraw.Draw(image).line(line, colour, 3)
    return image


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("line", "colour"), [((112, 8, 118, 28), 240), ((6, 100, 10, 120), 40), ((0, 10, 127, 12), 240)]
)
def test_a_defect_near_the_edge_shows_in_every_output(models, name, line, colour):
    def defect_areas(images):
        grey = values(images).reshape(len(images), 128 * 128, -1)[..., 0]
        return (np.abs(grey / np.median(grey, 1, keepdims=True) - 1) > 0.45).sum(1)

    reference = plate(line, colour)
    (made,) = models[name].generate([reference], 16)
    assert defect_areas(made).min() > 0.35 * defect_areas([reference])[0]
    assert len({image.tobytes() for image in made}) == 16


def test_the_check_tells_a_lost_a_doubled_and_a_split_subject_from_a_whole_one():
    image = Image.new("L", (96, 96), 100)
    ImageDraw.Draw(image).rectangle((60, 30, 84, 60), 220)
    subject = Subject.of(Photo.of(image, 96, "squash", "original"))

    def shifted(across):
        return affine_field(torch.tensor([[1.0, 0, across], [0, 1, 0]]))

    assert subject.is_shown_by(shifted(0.1), WHOLE) and subject.is_in_one_piece(shifted(0.1))
    assert not subject.is_shown_by(shifted(-0.7), VISIBLE)
    assert not subject.is_shown_by(shifted(0.7), VISIBLE)

    lower = (torch.arange(16) >= 8).float()[:, None].expand(16, 16)
    layers = [Layer(shifted(across).layers[0].affine, torch.zeros(2, 2, 2)) for across in (0.0, 0.1)]
    split = Field(layers, torch.zeros(3, 2, 2), torch.zeros(3, 2, 2), torch.stack([1 - lower, lower]))
    assert subject.is_shown_by(split, WHOLE) and not subject.is_in_one_piece(split)


@pytest.mark.parametrize("name", NAMES)
def test_a_higher_keep_is_gentler_though_calibration_saw_no_loss(models, name):
    outputs = [models[name].generate([FLOWER], 16, keep=keep, mirror=False)[0] for keep in (1, 0.995, 0.97, 0.9, 0.5)]
    changes = [np.abs(values(made) - values([FLOWER])).mean() for made in outputs]
    assert changes[0] == 0 and all(gentler < stronger for gentler, stronger in pairwise(changes[:4]))
    # Differences of pixels level off once the subject has left its place.
    assert changes[4] > changes[2] and changes[4] != changes[3]


@pytest.mark.parametrize("retentions", [(1.0, 1.0), (0.97, 0.97), (1.0, 0.6), (0.4, 0.4)])
def test_every_curve_gives_a_copy_at_1_and_a_stronger_edit_for_each_lower_keep(retentions):
    strengths = [Calibration((0.5, 1.0), retentions, 1.0).strength(keep) for keep in (1, 0.99, 0.9, 0.7, 0.5, 0)]
    assert strengths[0] == 0 and strengths == sorted(set(strengths)) and strengths[-1] <= 2


def test_warp_gives_a_copy_at_a_keep_of_1(model_folder):
    (made,) = hae.load(model_folder).generate([FLOWER], 2, method="warp", keep=1, size="original")
    assert (values(made) == values([FLOWER])).all()


def test_likeness_is_1_for_copies_and_the_usual_keep_for_other_images_of_the_class():
    reference, other = torch.eye(2)[:, None]
    assert likeness([reference], [reference[None]], [other]) == pytest.approx(1)
    assert likeness([reference], [other[None]], [other]) == pytest.approx(0.9)


@pytest.mark.parametrize("name", NAMES)
def test_mirror_false_gives_no_mirror_image(models, name):
    def mirrored(**options):
        model = models[name]
        fields = model.method(model.methods[0]).fields(
            model.photo(FLOWER), 16, torch.Generator().manual_seed(0), model.edit(**options).options
        )
        return sum(bool((layer.affine.diagonal() < 0).any()) for field in fields for layer in field.layers)

    assert mirrored(mirror=False) == 0 < mirrored()


def test_the_options_are_the_same_as_flags_keywords_and_serving_parameters(models, tmp_path):
    FLOWER.save(photo := tmp_path / "rose.png")
    flags = ["--out", str(tmp_path / "new"), "-n", "4", "--strength", "0.5", "--no-mirror"]
    assert main(["generate", "builtin", str(photo), *flags]) == 0
    written = values(map(Image.open, sorted((tmp_path / "new").iterdir())))
    model = models["builtin"]
    assert (written == values(model.generate([FLOWER], 4, strength=0.5, mirror=False)[0])).all()
    assert (written != values(model.generate([FLOWER], 4, strength=0.5)[0])).any()
    params = {"n": 4, "keep": None, "strength": 0.5, "mirror": False}
    (served,) = answer(model, [b64encode(photo.read_bytes()).decode()], params)
    assert (written == values(Image.open(BytesIO(b64decode(each))) for each in served)).all()
    assert model.transform(1, strength=0)(FLOWER).tobytes() == FLOWER.tobytes()


def test_strength_takes_the_place_of_keep_and_a_caller_outranks_the_stored_default():
    stored = {"keep": 0.8, "strength": 0.5, "mirror": False}
    assert checked_edit("warp", {}, stored).options == {"strength": 0.5, "mirror": False}
    assert checked_edit("warp", {"keep": 0.7, "mirror": True}, stored).options == {"keep": 0.7, "mirror": True}
    with pytest.raises(HaeError, match="only one of them"):
        checked_edit("warp", {"keep": 0.7, "strength": 1}, {})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"strength": float("nan")}, "between 0 and 4"),
        ({"strength": True}, "a number"),
        ({"mirror": "false"}, "true or false"),
        ({"rounds": 1.5}, "a whole number"),
        ({"style": "odd"}, "plain or bold"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(monkeypatch, given, message):
    more = Option("rounds", 3, kind=int), Option("style", "plain", kind=str, choices=("plain", "bold"))
    monkeypatch.setitem(METHODS, "toy", Declaration("", (*METHODS["warp"].options, *more), ""))
    assert str(checked_edit("toy", {"mirror": False}, {})) == "keep 0.9, mirror false, rounds 3, style plain"
    with pytest.raises(HaeError, match=message):
        checked_edit("toy", given, {})
