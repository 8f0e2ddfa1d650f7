"""The transform on transparency, bands, depth, clips, and the masks and boxes that come with an image."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import hae
from hae.edits.fields import affine_field
from hae.errors import HaeError
from hae.transform.pixels import edit_image
from hae.transform.targets import move_boxes
from tests.hae.pictures import blobs, cutout

PIXELS = v2.functional.pil_to_tensor(blobs(0))
ZOOM_OUT = affine_field(torch.tensor([[1.3, 0.1, 0.0], [-0.1, 1.3, 0.0]]))


@pytest.fixture(scope="module")
def edit():
    transform = hae.load("builtin", "cpu").transform(1)

    def seeded(*inputs):
        torch.manual_seed(0)
        return transform(*inputs)

    return seeded


@pytest.mark.parametrize("mode", ["P", "L", "I", "I;16", "RGB", "1", "tensor"])
def test_a_second_picture_that_is_a_mask_moves_as_a_wrapped_mask_does(edit, mode):
    classes = np.zeros((48, 64), np.uint8)
    classes[8:30, 10:40] = 255
    if mode != "1":
        classes[34:44, 20:60] = 9
    expected = edit(blobs(0), tv_tensors.Mask(torch.from_numpy(classes)))[1].numpy()
    mask = tv_tensors.Image(classes) if mode == "tensor" else Image.fromarray(classes).convert(mode)
    for moved in (edit(blobs(0), mask)[1], edit(mask, blobs(0))[0]):
        values = moved[0].numpy() if mode == "tensor" else np.asarray(moved.convert("L"))
        assert np.array_equal(values, expected)
    assert not np.array_equal(expected, classes)


def test_a_second_photo_is_edited_as_the_first(edit):
    first, second = edit(blobs(0), blobs(0))
    assert first.tobytes() == second.tobytes() != blobs(0).tobytes()


@pytest.mark.parametrize(("width", "dtype"), [(0.3, torch.float32), (1, torch.int64)])
def test_a_thin_box_stays_thin_and_is_not_lost(width, dtype):
    boxes = torch.tensor([[20 + step / 7, 20, 20 + step / 7 + width, 20 + width] for step in range(30)]).to(dtype)
    moved = move_boxes(boxes, ZOOM_OUT, 48, 64)
    sizes = moved[:, 2:] - moved[:, :2]
    assert sizes.min() > 0.2 and sizes.max() <= 2
    assert (moved[0, :2] - torch.tensor([23, 20])).abs().max() <= 1.5


def test_bicubic_ringing_is_no_sign_of_normalising(edit):
    stripes = (torch.arange(64) // 8 % 2).float().expand(3, 48, 64)
    ringing = v2.Resize((100, 100), v2.InterpolationMode.BICUBIC)(stripes * stripes[0, 0, :48, None])
    assert ringing.max() > 1.05
    assert edit(ringing).shape == ringing.shape
    with pytest.raises(HaeError, match="normalise it afterwards"):
        edit(v2.Normalize([0.5] * 3, [0.5] * 3)(PIXELS / 255))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_tensor_with_alpha_is_edited_as_its_pil_image_is(edit, mode):
    image = cutout().convert(mode)
    assert torch.equal(edit(v2.functional.pil_to_tensor(image)), v2.functional.pil_to_tensor(edit(image)))


def test_a_cutout_gets_no_fringe_and_keeps_its_hidden_colour():
    red, _, _, alpha = np.moveaxis(np.asarray(edit_image(cutout(), ZOOM_OUT)), 2, 0)
    rim = (alpha > 0) & (alpha < 255)
    assert rim.sum() > 20 and red[rim].min() > 230
    assert np.median(red[alpha == 0]) == 0


def test_a_colour_that_stands_for_transparency_stays_that(edit):
    keyed = cutout().convert("RGB")
    keyed.info["transparency"] = (0, 0, 0)
    alphas = [np.asarray(edit(image).convert("RGBA"))[..., 3] > 127 for image in (keyed, cutout())]
    assert np.array_equal(*alphas) and 0.1 < alphas[0].mean() < 0.9


def test_further_bands_move_with_the_colours_and_nothing_is_relit(edit):
    edited = edit(torch.cat([PIXELS, PIXELS]))
    assert torch.equal(edited[:3], edited[3:]) and not torch.equal(edited[:3], PIXELS)


def test_twelve_bits_in_sixteen_stay_twelve(edit):
    edited = edit((PIXELS.int() * 16).to(torch.uint16))
    assert edited.dtype == torch.uint16 and 2000 < edited.int().max() <= 4095


def test_all_frames_of_a_clip_get_one_edit_and_each_clip_its_own(edit):
    clip = PIXELS.expand(3, -1, -1, -1)
    video = edit(tv_tensors.Video(clip))
    assert isinstance(video, tv_tensors.Video) and len(video.unique(dim=0)) == 1 and not torch.equal(video, clip)
    batch = edit(clip.expand(2, -1, -1, -1, -1))
    assert batch.shape == (2, *clip.shape) and len(batch.flatten(0, 1).unique(dim=0)) == 2


@pytest.mark.parametrize("image", [Image.new("L", (70_000, 1)), torch.zeros(1, 70_000, 1)])
def test_an_endless_strip_is_refused(edit, image):
    with pytest.raises(HaeError, match="65,535 px a side"):
        edit(image)
