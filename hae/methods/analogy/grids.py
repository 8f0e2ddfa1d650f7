"""Small maps, and points on them. A *position* is (x, y) in cells from a map's centre, so it has no aspect."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.edits.fields import centres


def half_sides(maps: Tensor) -> Tensor:
    return maps.new_tensor(maps.shape[:-3:-1]) / 2


def positions(maps: Tensor, fineness: int = 1) -> Tensor:
    """The positions [h, w, 2] of a map's cells, or of `fineness`² points in each."""
    height, width = maps.shape[-2:]
    y = centres(fineness * height, maps.device)
    x = centres(fineness * width, maps.device)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) * half_sides(maps)


def read(maps: Tensor, at: Tensor, padding: str = "reflection") -> Tensor:
    """Maps [N, C, h, w] at points [N, ..., 2], where both axes span -1 to 1: [N, C, ...]."""
    values = F.grid_sample(maps, at.reshape(len(at), 1, -1, 2), "bilinear", padding, align_corners=False)
    return values.view(*values.shape[:2], *at.shape[1:-1])


def upsample(maps: Tensor, factor: float) -> Tensor:
    """Enlarge maps [N, ..., h, w] bilinearly."""
    flat = F.interpolate(maps.flatten(1, -3), scale_factor=factor, mode="bilinear")
    return flat.view(*maps.shape[:-2], *flat.shape[-2:])


def similarity(angle: Tensor, log_scale: Tensor, mirrored: Tensor) -> Tensor:
    """Matrices [..., 2, 2]."""
    cos = angle.cos() * log_scale.exp()
    sin = angle.sin() * log_scale.exp()
    sign = 1 - 2 * mirrored.float()
    return torch.stack([cos * sign, -sin, sin * sign, cos], -1).unflatten(-1, (2, 2))


def uniform(draw: torch.Generator, *shape: int) -> Tensor:
    """Random values between -1 and 1, on the CPU."""
    return 2 * torch.rand(shape, generator=draw) - 1


def some(draw: torch.Generator, n: int, share: float) -> Tensor:
    """n booleans, of which about that share is true, even for a small n."""
    return (torch.randperm(n, generator=draw) + torch.rand((), generator=draw)) / n < share
