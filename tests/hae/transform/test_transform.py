import pickle
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import hae
from hae.builtin import builtin_parts
from hae.data.glyphs import render_glyph
from hae.errors import HaeError
from hae.methods.auto.method import AutoModelConfig
from hae.model import Model
from hae.saving.config import ModelConfig
from tests.helpers import PROJECT, run, write_classes

PHOTO = render_glyph("R", 0, 64).resize((72, 48))
PIXELS = v2.functional.pil_to_tensor(PHOTO)


@pytest.fixture(scope="module")
def model():
    """Crops and new compositions in equal shares, half of them mirrored."""
    config, weights = builtin_parts()
    auto = AutoModelConfig((("crop", 1.5), ("analogy", 1.0)), ((0.5, 0.5),), (1.0,), True)
    config = ModelConfig(128, config.methods | {"auto": auto}, "auto", size="original")
    return Model(config, weights | {"auto": {"tone_changes": torch.zeros(256, 2)}}, torch.device("cpu"))


def seeded(transform, *inputs, seed=0):
    torch.manual_seed(seed)
    return transform(*inputs)


@pytest.mark.parametrize("method", ["warp", "geodesic"])
@pytest.mark.filterwarnings("ignore:this method draws")
def test_every_kind_of_image_comes_back_as_it_came_with_the_same_edit(model_folder, method):
    transform = hae.load(model_folder).transform(1, method=method)
    expected = v2.functional.pil_to_tensor(seeded(transform, PHOTO))
    for image in (PIXELS, PIXELS / 255, (PIXELS / 255).half(), PIXELS[:1], tv_tensors.Image(PIXELS), PIXELS[None]):
        made = seeded(transform, image)
        assert (type(made), made.shape, made.dtype) == (type(image), image.shape, image.dtype)
        assert (made.float() * (255 if made.is_floating_point() else 1) - expected).abs().max() <= 1
    for mode in ("L", "RGBA", "LA", "P", "1", "CMYK", "I;16", "F"):
        made = transform(PHOTO.convert("L").convert(mode))
        assert (made.mode, made.size) == (mode, PHOTO.size)


def test_a_seed_repeats_and_calls_and_a_batchs_images_differ(model):
    transform, batch = model.transform(1), PIXELS.expand(4, -1, -1, -1)
    made = seeded(transform, batch)
    assert not torch.equal(made, transform(batch)) and len(made.unique(dim=0)) == 4
    assert torch.equal(made, seeded(pickle.loads(pickle.dumps(transform)), batch))
    assert torch.equal(model.transform(0)(batch), batch)
    unchanged = sum(torch.equal(each, PIXELS) for each in seeded(model.transform(0.25), PIXELS.expand(60, -1, -1, -1)))
    assert 36 < unchanged < 54


def square_sample():
    mask = torch.zeros(96, 128, dtype=torch.long)
    mask[30:60, 20:50] = 7
    boxes = tv_tensors.BoundingBoxes([[20, 30, 30, 30]], format="XYWH", canvas_size=mask.shape)
    return (30 * mask).byte().expand(3, -1, -1), tv_tensors.Mask(mask), boxes


def test_masks_and_boxes_move_with_the_image(model):
    (image, mask, boxes), moved = square_sample(), set()
    for seed in range(8):
        made, target = seeded(model.transform(1), image, {"mask": mask, "label": 3}, seed=seed)
        assert target["label"] == 3 and set(target["mask"].unique().tolist()) <= {0, 7}
        assert ((made[0] > 105) != (target["mask"] > 0)).float().mean() < 0.02

        made, found = seeded(model.transform(1), image, boxes, seed=seed)
        rows, columns = (made[0] > 105).nonzero().T
        expected = torch.stack(
            [columns.min(), rows.min(), len(columns.unique()) + 0 * rows[0], len(rows.unique()) + 0 * rows[0]]
        )
        assert found.format == boxes.format and (found[0] - expected).abs().max() <= 1
        moved.add(tuple(found[0].tolist()))
    assert len(moved) == 8


def test_builtin_carries_boxes(model):
    image, _, boxes = square_sample()
    made, found = seeded(model.transform(1, method="analogy"), image, boxes)
    assert not torch.equal(made, image) and not torch.equal(found, boxes)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_and_epochs_differ_and_a_seed_repeats(model, tmp_path, start):
    (tmp_path / "a").mkdir()
    for index in range(2):
        PHOTO.save(tmp_path / f"a/{index}.png")
    data = ImageFolder(tmp_path, v2.Compose([model.transform(1), v2.PILToTensor()]))

    def epochs(context):
        torch.manual_seed(0)
        loader = DataLoader(data, num_workers=2, multiprocessing_context=context, persistent_workers=True)
        return torch.cat([images for _ in range(2) for images, _ in loader])

    assert len((made := epochs(start)).unique(dim=0)) == 4 and torch.equal(made, epochs("fork"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([PIXELS.permute(1, 2, 0)], r"\[C, H, W\].*not \[48, 72, 3\]"),
        ([PIXELS.float()], "between 0 and 1, not 0 and 255"),
        ([PIXELS / 127.5 - 1], "normalise it afterwards"),
        ([PIXELS.long()], "uint8 or floats"),
        ([np.asarray(PHOTO)], "ToImage"),
        ([PIXELS, tv_tensors.Mask(torch.zeros(5, 5))], "must all be of size"),
    ],
)
def test_a_wrong_tensor_gets_one_line(model, inputs, message):
    with pytest.raises(HaeError, match=message):
        model.transform(0)(*inputs)


def test_generate_takes_tensors_and_arrays(model):
    def made(images):
        return [[image.tobytes() for image in row] for row in model.generate(images, 2)]

    array = np.asarray(PHOTO)
    assert made([PIXELS, PIXELS / 255, array, array[..., 0] / 255]) == made([PHOTO]) * 4
    assert made(PIXELS) * 2 == made(torch.stack([PIXELS] * 2)) == made([Image.fromarray(array)] * 2)


def test_the_example_trains_a_classifier(model_folder, tmp_path):
    flags = ["--model", model_folder, "--size", 32, "--epochs", 4, "--out", tmp_path / "weights.pt"]
    ran = run(
        [
            sys.executable,
            PROJECT / "examples/train_classifier.py",
            write_classes(tmp_path / "d", {"a": 12, "b": 3}),
            *flags,
        ]
    )
    assert ran.returncode == 0, ran.stdout
    assert "epoch 4: loss" in ran.stdout
    assert torch.load(tmp_path / "weights.pt", weights_only=True)["fc.weight"].shape == (2, 512)
