"""The edits that need no network: a random crop, a turned one, and one in another exposure."""

import math

import torch
from torch import Tensor

from hae.data.photos import resize
from hae.edits.fields import Field, affine_field

# At strength 1, as in the crop+flip baseline.
LEAST_AREA, LARGEST_STRETCH = 0.6, 4 / 3
# At strength 1, in radians. The zoom for each radian hides most of the corners.
LARGEST_TURN, ZOOM = 0.5, 0.6


def crop(strength: float, draw: torch.Generator) -> Field:
    area, stretch, *place = torch.rand(4, generator=draw).tolist()
    area = 1 - area * (1 - LEAST_AREA**strength)
    # No side may pass the frame's.
    stretch = math.exp((2 * stretch - 1) * min(math.log(LARGEST_STRETCH), -math.log(area)))
    sides = torch.tensor([area * stretch, area / stretch]).sqrt()
    return affine_field(torch.cat([sides.diag(), ((1 - sides) * (2 * torch.tensor(place) - 1))[:, None]], 1))


def turn(strength: float, extent: tuple[float, float], draw: torch.Generator) -> Field:
    angle = strength * LARGEST_TURN * (2 * float(torch.rand((), generator=draw)) - 1)
    cos = math.cos(angle)
    sin = math.sin(angle)
    aspect = extent[0] / extent[1]
    return affine_field(torch.tensor([[cos, -sin / aspect, 0], [sin * aspect, cos, 0]]) / (1 + ZOOM * abs(angle)))


def tones(pixels: Tensor) -> Tensor:
    """[N, 2]: the logarithms of each image's brightness and contrast."""
    grey = pixels.float().mean(1).flatten(1)
    return (torch.stack([grey.mean(1), grey.std(1)], 1) + 4).log()


def exposed(field: Field, pixels: Tensor, change: Tensor) -> Field:
    """With `tones` changed by [2], as far as the image [1, 3, H, W] has room before it clips to white."""
    grey = resize(pixels, 32, 32).float().mean(1) / 127.5
    mean = grey.mean()
    bright = grey.flatten().quantile(0.95)
    level = mean * change[0].exp()
    gain = change[1].exp()
    room = (max(float(bright), 1.9) / (level + gain * (bright - mean)).clamp_min(1e-3)).clamp_max(1)
    return field.relit((room * gain).log(), room * (level - gain * mean))
