"""Shortest paths under the pullback metric, found with no Jacobian.

A path of T segments minimises E = (T/2) sum |f(p[i+1]) - f(p[i])|², with its ends fixed (Shao et al., *The Riemannian
Geometry of Deep Generative Models*). Two things make that quick. The path is solved on few segments first, and each
finer one starts from the last. And the optimiser is given the inverse of E's Hessian in a flat space, so that a
correction crosses the whole path in one step and not in T², whatever the scale of each coordinate.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hae.errors import require, require_at_least, require_between
from hae.geometry.decoding import (
    Decode,
    as_points,
    chords,
    decoded,
    gradient,
    pieces,
    points_per_call,
    require_finite,
    resampled,
    tracking_gradients,
)
from hae.geometry.lbfgs import minimise
from hae.seeding import stream

COARSEST = 4
MOST_SEGMENTS = 4096
PROBES = 12
# Values in the paths that are returned, and in those that are solved together.
MOST_VALUES = 1 << 28
VALUES_PER_GROUP = 1 << 20
# A geodesic has constant speed. A segment this many times the mean is a jump that the others have made room for.
MOST_UNEVENNESS = 1.5


@dataclass(frozen=True)
class Geodesics:
    """The solved paths, one for each pair of ends.

    Attributes:
        points: [B, segments + 1, d], with the ends.
        length: [B], the sum of the decoded segments.
        converged: [B], whether the energy had stopped falling, at a nearly constant speed.
    """

    points: Tensor
    length: Tensor
    converged: Tensor


def _energy(decode: Decode, paths: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """Each path's energy [B], and its gradient at the inner points."""
    energy = paths.new_zeros(len(paths))
    slope = torch.zeros_like(paths)
    half = (paths.shape[1] - 1) / 2
    for rows, nodes in pieces(paths, batch):
        with tracking_gradients():
            part = paths[rows, nodes].clone().requires_grad_()
            part_energy = half * decoded(decode, part).diff(dim=1).square().sum((1, 2))
            part_slope = gradient(part_energy.sum(), part)
        energy[rows] += part_energy.detach()
        slope[rows, nodes] += part_slope
    return energy, slope[:, 1:-1]


def _flat_inverse(segments: int, like: Tensor) -> Tensor:
    """The inverse of T times the second difference with fixed ends: min(t, u) (1 - max(t, u))."""
    t = torch.arange(1, segments, dtype=like.dtype, device=like.device) / segments
    return torch.minimum(t[:, None], t) - t[:, None] * t


def _stretch(decode: Decode, ends: Tensor, batch: int) -> Tensor:
    """About how far each coordinate moves the output between ends [B, 2, d], as [B, 1, d].

    For random signs u, the mean square of Jᵀu is the metric's diagonal.
    """
    points = resampled(ends, PROBES - 1)
    rng = stream("signs")
    squares = torch.zeros_like(points[:, 0])
    for place in range(PROBES):
        signs = None
        for part, total in zip(points[:, place].split(batch), squares.split(batch), strict=True):
            with tracking_gradients():
                part = part.clone().requires_grad_()
                outputs = decoded(decode, part)
                if signs is None:
                    signs = torch.randn(outputs.shape[1], generator=rng).sign().to(outputs)
                slope = gradient(outputs, part, signs.expand_as(outputs))
            total += slope.square().nan_to_num(0, 0)
    most = squares.amax(1, keepdim=True)
    return torch.where(squares > 1e-12 * most, squares / most, 1).sqrt()[:, None]


def _relax(
    decode: Decode, paths: Tensor, stretch: Tensor, batch: int, tolerance: float, iterations: int
) -> tuple[Tensor, Tensor]:
    segments = paths.shape[1] - 1
    energy, slope = _energy(decode, paths, batch)
    # A coarse path can step over what a finer one meets.
    straight = resampled(paths[:, [0, -1]], segments)
    if not torch.equal(paths, straight):
        plain = segments / 2 * chords(decode, straight, batch).square().sum(1)
        worse = ~((energy <= plain) & slope.isfinite().flatten(1).all(1))
        if worse.any():
            paths[worse] = straight[worse]
            energy[worse], slope[worse] = _energy(decode, straight[worse], batch)
    for values in (energy, slope):
        require_finite(values, "on the straight line between two ends")

    def joined(places: Tensor | slice, inner: Tensor) -> Tensor:
        return torch.cat([paths[places, :1], inner / stretch[places], paths[places, -1:]], 1)

    def evaluate(places: Tensor, inner: Tensor) -> tuple[Tensor, Tensor]:
        energy, slope = _energy(decode, joined(places, inner), batch)
        return energy, slope / stretch[places]

    latent_energy = segments / 2 * (stretch * paths).diff(dim=1).square().sum((1, 2))
    inner, converged = minimise(
        evaluate,
        paths[:, 1:-1] * stretch,
        (energy, slope / stretch),
        _flat_inverse(segments, paths).matmul,
        torch.where(energy > 0, latent_energy / energy, 0),
        tolerance,
        iterations,
    )
    return joined(slice(None), inner), converged


def _levels(segments: int) -> list[int]:
    return [*_levels(math.ceil(segments / 2)), segments] if segments >= 2 * COARSEST else [segments]


@torch.no_grad()
def geodesic(
    decode: Decode,
    start: Tensor,
    end: Tensor,
    segments: int = 32,
    *,
    tolerance: float = 1e-3,
    iterations: int = 300,
    batch: int | None = None,
) -> Geodesics:
    """The locally shortest paths from `start` to `end`, both [B, d], that lie nearest the straight lines.

    Args:
        tolerance: A path has converged when three steps together lower its energy by less than this share.
        iterations: The most that a path gets, at each level of coarseness.
        batch: Points to decode in one call. Lower it to save memory, or raise it to fill a GPU.
    """
    start = as_points(start, "start", "B, d")
    end = as_points(end, "end", "B, d")
    require(start.shape == end.shape, f"start and end must have one shape, not {[*start.shape]} and {[*end.shape]}")
    require_between(1, MOST_SEGMENTS, segments=segments)
    require_at_least(0, tolerance=tolerance, iterations=iterations)
    require(
        start.numel() * (segments + 1) <= MOST_VALUES,
        f"too many pairs for memory: {len(start)} paths of {segments} segments in {start.shape[1]} dimensions hold "
        f"over {MOST_VALUES} numbers; pass them in parts",
    )
    batch = points_per_call(decode, start[0], batch)
    solved = []
    for paths in torch.stack([start, end], 1).split(max(VALUES_PER_GROUP // (segments * start.shape[1]), 1)):
        stretch = _stretch(decode, paths, batch)
        for level in _levels(segments):
            paths, settled = _relax(decode, resampled(paths, level), stretch, batch, tolerance, iterations)
        speeds = chords(decode, paths, batch)
        solved.append((paths, speeds.sum(1), settled & (speeds.amax(1) <= MOST_UNEVENNESS * speeds.mean(1))))
    return Geodesics(*map(torch.cat, zip(*solved, strict=True)))
