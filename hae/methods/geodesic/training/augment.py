"""The discriminator's adaptive augmentation: each transform is applied with probability p."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hae.compute import constant


class Augmentation(NamedTuple):
    """One draw for each of N images.

    Attributes:
        matrix: [N, 2, 2], from output to input, in pixels from the centre. `shift` [N, 2] follows it.
        colour: [N, 3, 3]. `brightness` [N] is added before it.
    """

    matrix: Tensor
    shift: Tensor
    colour: Tensor
    brightness: Tensor


class _Dice:
    """Random values for n images, on the device of the probability p."""

    def __init__(self, n: int, p: Tensor) -> None:
        self.n = n
        self.p = p

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.n, *shape, device=self.p.device)

    def uniform(self, *shape: int) -> Tensor:
        """Between -1 and 1."""
        return torch.rand(self.n, *shape, device=self.p.device) * 2 - 1

    def below(self, count: int) -> Tensor:
        return torch.randint(count, (self.n,), device=self.p.device).float()

    def sometimes(self, values: Tensor, p: Tensor | None = None) -> Tensor:
        """Zero each image's row of `values` with probability 1 - p."""
        chance = torch.rand(self.n, *[1] * (values.ndim - 1), device=self.p.device)
        return values * (chance < (self.p if p is None else p))

    def sign(self) -> Tensor:
        return 1 - 2 * self.sometimes(self.below(2))


def _turn(angle: Tensor) -> Tensor:
    cos = angle.cos()
    sin = angle.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)


def _random_warp(dice: _Dice, size: int) -> tuple[Tensor, Tensor]:
    mirror = torch.stack([dice.sign(), dice.p.new_ones(dice.n)], 1)
    quarter_turns = dice.sometimes(dice.below(4) * (math.pi / 2))
    zoom = dice.sometimes(dice.normal() * 0.2).exp2()
    stretch = dice.sometimes(dice.normal() * 0.2).exp2()
    # One free turn on each side of the stretch; at least one of them happens with probability p.
    turn_chance = 1 - (1 - dice.p).sqrt()
    before = dice.sometimes(dice.uniform() * math.pi, turn_chance)
    after = dice.sometimes(dice.uniform() * math.pi, turn_chance)
    scale = torch.stack([zoom * stretch, zoom / stretch], 1)
    matrix = (mirror[:, :, None] * _turn(quarter_turns + before) * scale[:, None]) @ _turn(after)
    whole_pixels = dice.sometimes((dice.uniform(2) * size / 8).round())
    return matrix, whole_pixels + dice.sometimes(dice.normal(2) * size / 8)


def _random_colour(dice: _Dice) -> tuple[Tensor, Tensor]:
    brightness = dice.sometimes(dice.normal() * 0.2)
    contrast = dice.sometimes(dice.normal(1, 1) * 0.5).exp2()
    luma_sign = dice.sign()[:, None, None]
    hue = dice.sometimes(dice.uniform(1, 1) * math.pi)
    saturation = dice.sometimes(dice.normal(1, 1)).exp2()
    off_grey = torch.eye(3, device=dice.p.device) - 1 / 3
    about_grey = constant((0, -1, 1, 1, 0, -1, -1, 1, 0), dice.p.dtype, dice.p.device).view(3, 3) / math.sqrt(3)
    chroma = hue.cos() * off_grey + hue.sin() * about_grey
    return contrast * (luma_sign / 3 + saturation * chroma), brightness


def random_augmentation(images: Tensor, p: Tensor) -> Augmentation:
    dice = _Dice(len(images), p)
    with torch.autocast(p.device.type, enabled=False):
        return Augmentation(*_random_warp(dice, images.shape[-1]), *_random_colour(dice))


def _resample(images: Tensor, matrix: Tensor, shift: Tensor) -> Tensor:
    """Bilinear, reflected at the edges. By gathers, as R1 needs a second derivative."""
    size = images.shape[-1]
    centre = (size - 1) / 2
    axis = torch.arange(size, device=images.device) - centre
    per_column, per_row = matrix[:, None, None].unbind(4)
    source = per_column * axis[:, None] + (per_row * axis[:, None, None] + shift[:, None, None] + centre)
    source = source.flatten(1, 2)  # [N, HW, xy]
    source = size - 1 - (source.remainder(2 * size - 2) - (size - 1)).abs()
    corner = source.floor().clamp(0, size - 2)
    across, down = (source - corner)[:, None].unbind(3)
    index = (corner[..., 1].long() * size + corner[..., 0].long())[:, None].expand(-1, 3, -1)
    a, b, c, d = (images.flatten(2).gather(2, index + offset) for offset in (0, 1, size, size + 1))
    return torch.lerp(torch.lerp(a, b, across), torch.lerp(c, d, across), down).view(images.shape)


def augment(images: Tensor, augmentation: Augmentation) -> Tensor:
    """Warp and recolour square images [N, 3, H, H], twice differentiably."""
    with torch.autocast(images.device.type, enabled=False):
        warped = _resample(images.float(), augmentation.matrix, augmentation.shift)
        brightened = warped + augmentation.brightness[:, None, None, None]
        # Written out, as a GPU is slow at matrix products with only three channels.
        of_red, of_green, of_blue = augmentation.colour[..., None, None].unbind(2)
        red, green, blue = brightened.chunk(3, 1)
        return of_red * red + of_green * green + of_blue * blue
