"""Calls to a user's decoder, checked and of bounded size, and the lengths of paths through it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from hae.errors import HaeError, one_line, require, require_at_least

Decode = Callable[[Tensor], Tensor]

VALUES_PER_CALL = 1 << 19
MOST_POINTS_PER_CALL = 8192


def as_points(values: Tensor, name: str, axes: str = "N, d") -> Tensor:
    """Whole numbers become floats of the default type."""
    points = torch.as_tensor(values).detach()
    require(
        points.ndim == axes.count(",") + 1 and points.numel(),
        f"{name} must have shape [{axes}], not {list(points.shape)}",
    )
    require(points.isfinite().all(), f"{name} holds NaN or infinity")
    return points if points.is_floating_point() else points.to(torch.get_default_dtype())


def decoded(decode: Decode, points: Tensor) -> Tensor:
    """Points [..., d] to flat outputs [..., D]."""
    rows = points.reshape(-1, points.shape[-1])
    outputs = decode(rows.clone())  # It may work in place.
    shape = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
    require(shape[:1] == [len(rows)], f"the decoder must return a tensor [{len(rows)}, ...], not {shape}")
    require(
        outputs.dtype in (torch.float32, torch.float64),
        f"the decoder must return float32 or float64: {outputs.dtype} is too coarse for differences along a path",
    )
    return outputs.reshape(*points.shape[:-1], -1)


def require_finite(values: Tensor, where: str) -> Tensor:
    require(values.isfinite().all(), f"the decoder or its gradient is NaN or infinite {where}")
    return values


@contextmanager
def tracking_gradients() -> Iterator[None]:
    """Track gradients, also where the caller has turned them off."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def gradient(output: Tensor, at: Tensor, weights: Tensor | None = None, again: bool = False) -> Tensor:
    """The gradient by `at`, and by no weight of the decoder. With `again`, it can be differentiated in its turn."""
    slope = None
    if output.requires_grad:
        (slope,) = torch.autograd.grad(output, at, weights, create_graph=again, allow_unused=True)
    require(slope is not None, "the decoder passes no gradient to its input: remove any no_grad or detach from it")
    assert slope is not None
    return slope


@torch.no_grad()
def points_per_call(decode: Decode, point: Tensor, batch: int | None = None) -> int:
    """The points to decode together: `batch`, or as many as give half a million values, which fits a CPU's caches."""
    if batch is not None:
        require_at_least(1, batch=batch)
        return batch
    try:
        outputs = decoded(decode, point[None]).numel()
    except (HaeError, torch.OutOfMemoryError):
        raise
    except (RuntimeError, ValueError) as error:
        raise HaeError(
            f"the decoder fails on one point [1, {len(point)}] of {point.dtype} on {point.device}. Is it in evaluation "
            f"mode, with that size, type and device? {one_line(error)}"
        ) from error
    return min(max(VALUES_PER_CALL // outputs, 1), MOST_POINTS_PER_CALL)


def resampled(paths: Tensor, segments: int) -> Tensor:
    """Polylines [B, T + 1, d] with so many segments. Ends [B, 2, d] give straight lines."""
    last = paths.shape[1] - 1
    places = torch.arange(segments + 1, device=paths.device) * last
    before = (places // segments).clamp(max=last - 1)
    share = (places - before * segments).to(paths.dtype) / segments
    return torch.lerp(paths[:, before], paths[:, before + 1], share[:, None])


def pieces(paths: Tensor, batch: int) -> Iterator[tuple[slice, slice]]:
    """Parts of [B, T + 1, d] with about `batch` points each. A path's parts share their end points."""
    count = len(paths)
    segments = paths.shape[1] - 1
    rows = max(batch // (segments + 1), 1)
    span = max(batch - 1, 1)
    for row in range(0, count, rows):
        for first in range(0, segments, span):
            yield slice(row, row + rows), slice(first, first + span + 1)


@torch.no_grad()
def chords(decode: Decode, paths: Tensor, batch: int) -> Tensor:
    """The decoded length of each segment, [B, T]."""
    lengths = paths.new_empty(len(paths), paths.shape[1] - 1)
    for rows, nodes in pieces(paths, batch):
        lengths[rows, nodes.start : nodes.stop - 1] = decoded(decode, paths[rows, nodes]).diff(dim=1).norm(dim=2)
    return lengths


def path_length(decode: Decode, points: Tensor, segments: int | None = None, *, batch: int | None = None) -> Tensor:
    """The decoded length [B] of polylines [B, T + 1, d], measured on their own segments or on `segments` of them.

    Chords fall short of a curve, so a finer measure is a longer one.
    """
    paths = as_points(points, "points", "B, T + 1, d")
    require(paths.shape[1] >= 2, "a path needs at least 2 points")
    segments = paths.shape[1] - 1 if segments is None else segments
    require_at_least(1, segments=segments)
    batch = points_per_call(decode, paths[0, 0], batch)
    parts = paths.split(max(batch // (segments + 1), 1))
    lengths = torch.cat([chords(decode, resampled(part, segments), batch).sum(1) for part in parts])
    return require_finite(lengths, "along a path")
