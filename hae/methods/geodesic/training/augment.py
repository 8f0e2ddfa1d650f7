"""The discriminator's adaptive augmentation: each transform is applied with probability p."""

import math

import torch
from torch import Tensor

from hae.compute import send


def _sometimes(p: float, values: Tensor) -> Tensor:
    """Zero each image's row of `values` with probability 1 - p."""
    return values * (torch.rand(len(values), *[1] * (values.ndim - 1)) < p)


def _coin(n: int) -> Tensor:
    return torch.randint(2, (n,)).float()


def _turn(angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)


def _random_warp(n: int, size: int, p: float) -> tuple[Tensor, Tensor]:
    """Matrices [n, 2, 2] and shifts [n, 2], in pixels from the centre, from output to input."""
    mirror = torch.stack([1 - 2 * _sometimes(p, _coin(n)), torch.ones(n)], 1)
    quarter_turns = _sometimes(p, torch.randint(4, (n,)) * (math.pi / 2))
    zoom, stretch = (torch.exp2(_sometimes(p, torch.randn(n) * 0.2)) for _ in range(2))
    # One free turn on each side of the stretch; at least one of them happens with probability p.
    before, after = (_sometimes(1 - math.sqrt(1 - p), (torch.rand(n) * 2 - 1) * math.pi) for _ in range(2))
    scale = torch.stack([zoom * stretch, zoom / stretch], 1)
    matrix = mirror.diag_embed() @ _turn(quarter_turns + before) @ scale.diag_embed() @ _turn(after)
    whole = _sometimes(p, ((torch.rand(n, 2) * 2 - 1) * size / 8).round())
    return matrix, whole + _sometimes(p, torch.randn(n, 2) * size / 8)


def _resample(images: Tensor, matrix: Tensor, shift: Tensor) -> Tensor:
    """Bilinear, reflected at the edges. By gathers, as R1 needs a second derivative."""
    size = images.shape[-1]
    centre = (size - 1) / 2
    axis = torch.arange(size, device=images.device) - centre
    source = torch.cartesian_prod(axis, axis).flip(1) @ matrix.mT + shift[:, None] + centre  # [N, HW, xy]
    source = size - 1 - (source.remainder(2 * size - 2) - (size - 1)).abs()
    corner = source.floor().clamp(0, size - 2)
    across, down = (source - corner)[:, None].unbind(3)
    index = (corner[..., 1].long() * size + corner[..., 0].long())[:, None].expand(-1, 3, -1)
    a, b, c, d = (images.flatten(2).gather(2, index + offset) for offset in (0, 1, size, size + 1))
    return torch.lerp(torch.lerp(a, b, across), torch.lerp(c, d, across), down).view(images.shape)


def _random_colour(n: int, p: float) -> tuple[Tensor, Tensor]:
    """Matrices [n, 3, 3] and brightness offsets [n]."""
    brightness = _sometimes(p, torch.randn(n) * 0.2)
    contrast, luma_sign, hue, saturation = (
        value[:, None, None]
        for value in (
            torch.exp2(_sometimes(p, torch.randn(n) * 0.5)),
            1 - 2 * _sometimes(p, _coin(n)),
            _sometimes(p, (torch.rand(n) * 2 - 1) * math.pi),
            torch.exp2(_sometimes(p, torch.randn(n))),
        )
    )
    grey = torch.full((3, 3), 1 / 3)
    about_grey = torch.tensor([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    chroma = hue.cos() * (torch.eye(3) - grey) + hue.sin() * about_grey
    return contrast * (luma_sign * grey + saturation * chroma), brightness


def augment(images: Tensor, p: float) -> Tensor:
    """Warp and recolour square images [N, 3, H, H], twice differentiably."""
    if p == 0:
        return images
    with torch.autocast(images.device.type, enabled=False):
        drawn = (*_random_warp(len(images), images.shape[-1], p), *_random_colour(len(images), p))
        matrix, shift, colour, brightness = (send(part, images.device) for part in drawn)
        warped = _resample(images.float(), matrix, shift) + brightness[:, None, None, None]
        return (colour @ warped.flatten(2)).view(images.shape)
