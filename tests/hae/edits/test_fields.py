import math
from dataclasses import replace

import pytest
import torch

from hae.edits import fields
from hae.edits.fields import Field, Layer, apply_field
from hae.seeding import stream


def field(affine=((1, 0, 0), (0, 1, 0)), **maps):
    zeros = {"flow": torch.zeros(2, 8, 8), "log_gain": torch.zeros(3, 32, 32), "offset": torch.zeros(3, 32, 32)}
    maps = zeros | maps
    return Field([Layer(torch.tensor(affine).float(), maps.pop("flow"))], **maps)


def noise(height, width, channels=3):
    return torch.randint(256, (1, channels, height, width), generator=stream(0), dtype=torch.uint8)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (100, 100), (96, 128), (427, 640)])
def test_no_edit_gives_the_image_back(shape):
    assert torch.equal(apply_field(field(), noise(*shape)), noise(*shape)[0])


def test_each_part_does_what_the_formula_says():
    image = noise(40, 60)
    shifted = apply_field(
        field(((1, 0, 2 * 3 / 60), (0, 1, 0)), flow=torch.tensor([0, 2 * 5 / 40]).view(2, 1, 1).expand(2, 8, 8)), image
    )
    assert torch.equal(shifted[:, :-5, :-3], image[0, :, 5:, 3:])
    relit = apply_field(field(log_gain=torch.full((3, 4, 4), math.log(0.5)), offset=torch.full((3, 4, 4), 0.2)), image)
    assert (relit - (image[0] / 2 + 25.5)).abs().max() <= 0.51


def test_bands_leave_no_seam(monkeypatch):
    edit = field(((0.9, 0.2, 0), (-0.2, 0.9, 0.1)), flow=0.05 * torch.randn(2, 8, 8, generator=stream(1)))
    whole = apply_field(edit, noise(90, 70))
    monkeypatch.setattr(fields, "PIXELS_PER_BAND", 70 * 7)
    assert (apply_field(edit, noise(90, 70)).int() - whole).abs().max() <= 1


def test_zooming_out_turns_fine_stripes_grey_and_not_into_a_moire(monkeypatch):
    stripes = (torch.arange(300) % 2 * 255).byte().expand(1, 3, 200, -1).contiguous()
    edit = field(((1.8, 0, 0), (0, 1.8, 0)))
    assert apply_field(edit, stripes)[0, 60:140, 90:210].float().std() < 6
    monkeypatch.setattr(fields, "LEAST_ZOOM_OUT", math.inf)
    assert apply_field(edit, stripes)[0, 60:140, 90:210].float().std() > 60


def test_fast_resampling_is_bilinear_and_survives_mirroring():
    image, halfway = noise(20, 30), replace(field(((1, 0, 1 / 30), (0, 1, 0))), fast=True)
    means = (image[0, ..., :-1] / 2 + image[0, ..., 1:] / 2).flip(-1)
    assert (apply_field(halfway.flipped(-1).geometry(), image)[..., 1:] - means).abs().max() <= 0.51
    assert (apply_field(replace(halfway, fast=False).flipped(-1), image)[..., 1:] - means).abs().max() > 10


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (20, 30)])
def test_past_the_frame_lies_the_mirror_image_that_torch_gives(shape):
    image = noise(*shape).float()
    edit = replace(field(((4.3, 1.1, 0.4), (-0.9, 3.7, -0.2))), filtered=False)
    points = fields.layer_points(edit.layers[0], *shape)[None]
    expected = torch.nn.functional.grid_sample(image, points, "bicubic", "reflection", align_corners=False)
    torch.testing.assert_close(apply_field(edit, image), expected[0].clamp(0, 255), atol=0.05, rtol=0)
