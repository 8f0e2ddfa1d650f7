"""The decoder's Jacobian J, and the pullback metric JᵀJ."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hae.errors import require
from hae.geometry.decoding import (
    Decode,
    as_points,
    decoded,
    gradient,
    points_per_call,
    require_finite,
    tracking_gradients,
)

MOST_VALUES = 1 << 28


def _along(decode: Decode, points: Tensor, directions: Tensor) -> Tensor:
    """J v for each row, by two backward passes: many layers, StyleGAN2's among them, have no forward mode."""
    # TF32's rounding would count as rank.
    with tracking_gradients(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        points = points.clone().requires_grad_()
        outputs = decoded(decode, points)
        weights = torch.zeros_like(outputs, requires_grad=True)
        return gradient(gradient(outputs, points, weights, again=True), weights, directions.clone())


def jacobians(decode: Decode, points: Tensor, batch: int | None = None) -> Iterator[Tensor]:
    """Yield Jᵀ [d, D] at each point, one at a time."""
    points = as_points(points, "points")
    size = points.shape[1]
    batch = points_per_call(decode, points[0], batch)
    with torch.no_grad():
        outputs = decoded(decode, points[:1]).numel()
    require(
        size * max(outputs, size) <= MOST_VALUES,
        f"a Jacobian of {outputs} outputs by {size} inputs is too large for memory: decode to smaller images",
    )
    basis = torch.eye(size, dtype=points.dtype, device=points.device)
    for group in points.split(max(batch // size, 1)):
        at = group.repeat_interleave(size, 0)
        directions = basis.repeat(len(group), 1)
        rows = [_along(decode, *part) for part in zip(at.split(batch), directions.split(batch), strict=True)]
        with torch.no_grad():
            require_finite(decoded(decode, group), "at one of the points")
        yield from require_finite(torch.cat(rows), "at one of the points").split(size)


def pullback_metric(decode: Decode, points: Tensor, *, batch: int | None = None) -> Tensor:
    """JᵀJ [N, d, d] at points [N, d]."""
    points = as_points(points, "points")
    require(
        points.numel() * points.shape[1] <= MOST_VALUES,
        f"too many points for memory: {len(points)} metrics in {points.shape[1]} dimensions; pass them in parts",
    )
    return torch.stack([jacobian @ jacobian.T for jacobian in jacobians(decode, points, batch)])


def jacobian_spectrum(decode: Decode, points: Tensor, *, batch: int | None = None) -> Tensor:
    """J's singular values [N, min(d, D)], largest first, in float64 on the CPU."""
    return torch.stack(
        [torch.linalg.svdvals(jacobian.cpu().double().T) for jacobian in jacobians(decode, points, batch)]
    )
