"""Apply an edit, which was worked out on a small copy, to an image of any size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hae.data.photos import resize

# Pixels that are resampled together. It bounds the memory, whatever the image's size.
PIXELS_PER_BAND = 1 << 19
# A source is low-pass filtered for this quantile of the local zoom, if that shrinks it by more than the least.
ZOOM_QUANTILE = 0.75
LEAST_ZOOM_OUT = 1.05
# Layers are blended where their scores reach this share of the best.
BLENDED_SCORES = 0.3
# How many pixels past a frame's edge bicubic resampling reads.
BORDER = 2

# For what is worked out for every output, on arrays so small that NumPy is several times faster than torch.
Array = NDArray[np.floating]


@dataclass(frozen=True)
class Layer:
    """A warp that reads a frame at affine · (x, y, 1) + flow, where both axes span -1 to 1.

    Attributes:
        affine: [2, 3].
        flow: [2, h, w].
        source: The number of that frame.
        offset: [3, h, w], added to what it reads, in a field that has scores.
    """

    affine: Tensor
    flow: Tensor
    source: int = 0
    offset: Tensor | None = None


@dataclass(frozen=True)
class Field:
    """output = exp(log_gain) · the layer of the highest score + offset, for values from 0 to 2.

    Each map is stretched over the whole frame.

    Attributes:
        log_gain: [3, h, w], and `offset` likewise.
        scores: [layers, h, w], where there are several.
        fast: Resample as torchvision's own geometric transforms do: bilinearly, with no low-pass filter first.
        filtered: Whether a source that shrinks is low-pass filtered first, which also softens its grain.
    """

    layers: Sequence[Layer]
    log_gain: Tensor
    offset: Tensor
    scores: Tensor | None = None
    fast: bool = False
    filtered: bool = True

    def flipped(self, axis: int) -> "Field":
        """This field with its output mirrored: left and right for axis -1, and up and down for -2."""

        def flip(maps: Any) -> Any:
            return None if maps is None else maps.flip(axis)

        signs = self.offset.new_tensor([-1, 1, 1] if axis == -1 else [1, -1, 1])
        layers = [
            Layer(layer.affine * signs, flip(layer.flow), layer.source, flip(layer.offset)) for layer in self.layers
        ]
        return replace(
            self, layers=layers, log_gain=flip(self.log_gain), offset=flip(self.offset), scores=flip(self.scores)
        )

    def relit(self, log_gain: Tensor, offset: Tensor) -> "Field":
        """This field, followed by another gain and offset, each [3, 1, 1] or of one value."""
        log_gain = log_gain.to(self.offset.device)
        offset = offset.to(self.offset.device)
        return replace(self, log_gain=self.log_gain + log_gain, offset=self.offset * log_gain.exp() + offset)

    def to(self, device: torch.device) -> "Field":
        def moved(maps: Any) -> Any:
            return None if maps is None else maps.to(device)

        layers = [
            Layer(moved(layer.affine), moved(layer.flow), layer.source, moved(layer.offset)) for layer in self.layers
        ]
        return replace(
            self, layers=layers, log_gain=moved(self.log_gain), offset=moved(self.offset), scores=moved(self.scores)
        )

    def geometry(self) -> "Field":
        """A field that moves pixels as this one does, and leaves their values."""
        layers = [replace(layer, offset=None) for layer in self.layers]
        return replace(self, layers=layers, log_gain=0 * self.log_gain, offset=0 * self.offset)


def affine_field(affine: Tensor) -> Field:
    return Field([Layer(affine, affine.new_zeros(2, 2, 2))], affine.new_zeros(3, 2, 2), affine.new_zeros(3, 2, 2))


def unchanged() -> Field:
    return affine_field(torch.eye(2, 3))


def centres(count: int, device: torch.device) -> Tensor:
    """The centres of the pixels along an axis that spans -1 to 1."""
    return (torch.arange(count, device=device) * 2 + 1) / count - 1


@lru_cache(maxsize=64)
def _gaussian(side: int, sigma: float, device: torch.device) -> Tensor:
    """The matrix that blurs one axis."""
    line = torch.arange(side, device=device) / sigma
    return (-(line - line[:, None]).square() / 2).clamp_min(-20).softmax(1)


def blur(maps: Tensor, sigma: float) -> Tensor:
    """A Gaussian over the last two axes."""
    height, width = maps.shape[-2:]
    return _gaussian(height, sigma, maps.device) @ maps @ _gaussian(width, sigma, maps.device).T


@lru_cache(maxsize=64)
def _bicubic(source: int, target: int, device: torch.device) -> Tensor:
    """The matrix [target, source] that resizes one axis bicubically."""
    identity = torch.eye(source, device=device)[None, None]
    return F.interpolate(identity, (target, source), mode="bicubic", antialias=target < source)[0, 0]


def upsampled(maps: Tensor, height: int, width: int) -> Tensor:
    """Maps [..., h, w], resized bicubically. On a CPU it is several times as fast as `F.interpolate`."""
    down = _bicubic(maps.shape[-2], height, maps.device)
    return down @ F.linear(maps, _bicubic(maps.shape[-1], width, maps.device))


class _Upsampled:
    """Maps [C, h, w], bicubically upsampled across at once, and down for one band of rows at a time."""

    def __init__(self, maps: Tensor, height: int, width: int) -> None:
        self.down = _bicubic(maps.shape[1], height, maps.device)
        self.across = F.linear(maps, _bicubic(maps.shape[2], width, maps.device))

    def __getitem__(self, rows: slice) -> Tensor:
        return self.down[rows] @ self.across

    def add_to(self, values: Tensor, rows: slice) -> Tensor:
        """Add those rows to values [C, rows, W], in place."""
        return values.baddbmm_(self.down[rows].expand(len(values), -1, -1), self.across)


@lru_cache(maxsize=64)
def _homogeneous(count: int, device: torch.device) -> Tensor:
    """[count, 2]: each pixel's centre along an axis, and 1."""
    return F.pad(centres(count, device)[:, None], (0, 1), value=1)


class _Points:
    """Where a layer reads each output pixel, [rows, W, 2]. One matrix product gives its flow plus its affine."""

    def __init__(self, layer: Layer, height: int, width: int) -> None:
        flow = _Upsampled(layer.flow, height, width)
        device = layer.flow.device
        along_x, along_y, shift = layer.affine.T
        self._down = torch.cat([flow.down, _homogeneous(height, device)], 1)
        at_middle = torch.addr(shift, _homogeneous(width, device)[:, 0], along_x)
        affine = torch.stack([along_y.expand(width, 2), at_middle])
        self._across = torch.cat([flow.across.permute(1, 2, 0), affine]).flatten(1)

    def __getitem__(self, rows: slice) -> Tensor:
        return (self._down[rows] @ self._across).unflatten(1, (-1, 2))


@lru_cache(maxsize=64)
def _differences(count: int) -> Array:
    """The matrix that differentiates one axis, which spans -1 to 1."""
    return np.asarray(np.gradient(np.eye(count, dtype=np.float32), 2 / count, axis=0))


def derivatives(maps: Array) -> tuple[Array, Array]:
    """The slopes of maps [..., h, w] across and down, where both axes span -1 to 1."""
    height, width = maps.shape[-2:]
    return maps @ _differences(width).T, _differences(height) @ maps


def _prefiltered(layer: Layer, frame: Tensor, height: int, width: int) -> Tensor:
    """The frame, shrunk along each axis by as many of its pixels as an output pixel spans."""
    across, down = derivatives(layer.flow.numpy(force=True))
    affine = layer.affine.numpy(force=True)[:, :, None, None]
    steps = np.hypot((affine[:, 0] + across) / width, (affine[:, 1] + down) / height)
    ordered = np.sort(steps.reshape(2, -1))
    ranks = np.arange(ordered.shape[1])
    sides = []
    for side, axis_steps in zip(frame.shape[2:], ordered[::-1], strict=True):
        span = side * float(np.interp(ZOOM_QUANTILE * ranks[-1], ranks, axis_steps))
        sides.append(max(round(side / span), 1) if span > LEAST_ZOOM_OUT else side)
    return resize(frame, *sides)


def _with_mirrored_border(frame: Tensor) -> Tensor:
    """The frame [1, C, H, W] in floating point, with `BORDER` pixels of its mirror image on each side."""
    _, channels, height, width = frame.shape
    bordered = torch.empty(1, channels, height + 2 * BORDER, width + 2 * BORDER, device=frame.device)
    bordered[..., BORDER:-BORDER, BORDER:-BORDER] = frame
    for lines in (bordered[0].movedim(1, 0), bordered[0].movedim(2, 0)):
        for depth in range(BORDER):
            lines[BORDER - 1 - depth] = lines[BORDER + depth]
            lines[depth - BORDER] = lines[-BORDER - 1 - depth]
    return bordered


def _like(maps: Tensor, channels: int) -> Tensor:
    """Colour maps [..., C, h, w], made grey for an output of one channel."""
    return maps.mean(-3, keepdim=True) if channels < maps.shape[-3] else maps


class _Source:
    """The frame that a layer reads, past whose edges lies its mirror image. It is grey if the first is."""

    def __init__(self, field: Field, layer: Layer, frames: Sequence[Tensor]) -> None:
        _, channels, height, width = frames[0].shape
        frame = frames[layer.source]
        if field.filtered and not field.fast:
            frame = _prefiltered(layer, frame, height, width)
        frame = frame.to(field.offset.device)
        self._fast = field.fast
        self._sides = frame.shape[:1:-1]
        self._values = _like(frame.float() if field.fast else _with_mirrored_border(frame), channels)

    def _reflected(self, points: Tensor) -> Tensor:
        """Points [N, 2] of the frame or past it, as points of the bordered frame."""
        periods = (points + 1).div_(4)
        reflected = periods.sub_(periods.round()).abs_().sub_(0.25)
        for axis, side in enumerate(self._sides):
            reflected[:, axis].mul_(4 * side / (side + 2 * BORDER))
        return reflected

    def at(self, points: Tensor) -> Tensor:
        """The values [C, N] at the points [N, 2]."""
        if self._fast:
            mode = "bilinear"
            padding = "reflection"
        else:  # grid_sample would reflect each of 16 taps in each channel, which takes 40% of its time.
            mode = "bicubic"
            padding = "zeros"
            points = self._reflected(points)
        # On a CPU, grid_sample shares only its batch among threads.
        count = len(points)
        parts = torch.get_num_threads()
        grid = (F.pad(points, (0, 0, 0, -count % parts)) if count % parts else points).view(parts, 1, -1, 2)
        values = F.grid_sample(self._values.expand(parts, -1, -1, -1), grid, mode, padding, align_corners=False)
        return values.transpose(0, 1).flatten(1)[:, :count]


def _moved(field: Field, frames: Sequence[Tensor], bands: list[slice]) -> Iterator[Tensor]:
    """Each band [C, rows, W] of a field with no scores, before it is relit."""
    height, width = frames[0].shape[2:]
    (layer,) = field.layers
    source = _Source(field, layer, frames)
    points = _Points(layer, height, width)
    return (source.at(points[band].flatten(0, 1)).unflatten(1, (-1, width)) for band in bands)


def _blended(field: Field, frames: Sequence[Tensor], bands: list[slice]) -> Iterator[Tensor]:
    """The same for a field with scores. It goes layer by layer, so that only one source is held in floating point."""
    assert field.scores is not None
    _, channels, height, width = frames[0].shape
    scores = _Upsampled(field.scores, height, width)
    best = torch.cat([scores[band].amax(0) for band in bands])
    least = torch.minimum(BLENDED_SCORES * best, best - 1e-3)
    total = best.new_zeros(channels, height, width)
    weights = torch.zeros_like(best)
    for layer, layer_scores in zip(field.layers, field.scores.split(1), strict=True):
        source = _Source(field, layer, frames)
        points = _Points(layer, height, width)
        score = _Upsampled(layer_scores, height, width)
        level = None if layer.offset is None else _Upsampled(127.5 * _like(layer.offset, channels), height, width)
        for band in bands:
            weight = (score[band][0] - least[band]).clamp_min_(0).flatten()
            shown = weight.nonzero()[:, 0]
            if len(shown):
                values = source.at(points[band].flatten(0, 1)[shown])
                values = values if level is None else values + level[band].flatten(1)[:, shown]
                total[:, band].flatten(1).index_add_(1, shown, values.expand(channels, -1) * weight[shown])
                weights[band].view(-1).add_(weight)
    return (total[:, band] / weights[band] for band in bands)


def apply_field(field: Field, *frames: Tensor) -> Tensor:
    """Edit frames [1, C, H, W] on the CPU into [3, H, W], of the first one's size, and grey if that has one channel.

    Values run from 0 to 255, and the result has the frame's type: uint8, or floats, which are not rounded.
    """
    _, channels, height, width = frames[0].shape
    rows = max(PIXELS_PER_BAND // width, 1)
    bands = [slice(top, top + rows) for top in range(0, height, rows)]
    moved = _moved(field, frames, bands) if field.scores is None else _blended(field, frames, bands)
    log2_gain = _Upsampled(_like(field.log_gain, channels) / math.log(2), height, width)  # exp2 is twice as fast.
    offset = _Upsampled(_like(127.5 * field.offset, channels), height, width)
    result = torch.empty(height, width, channels, dtype=frames[0].dtype, device=field.offset.device)
    for band, colours in zip(bands, moved, strict=True):
        values = offset.add_to(log2_gain[band].exp2_().mul_(colours), band).clamp_(0, 255)
        if not result.is_floating_point():
            values.round_()
        for channel, plane in enumerate(values):  # Twice as fast as one transposing copy.
            result[band, :, channel] = plane
    return result.cpu().permute(2, 0, 1).expand(3, -1, -1)


def layer_points(layer: Layer, height: int, width: int) -> Tensor:
    """The points [H, W, 2] at which the layer reads each output pixel."""
    return _Points(layer, height, width)[:]


def layer_shares(field: Field, height: int, width: int) -> Tensor:
    """Masks [layers, H, W]: 1 for the layer that shows most at each output pixel, and 0 for the others."""
    if field.scores is None:
        return field.offset.new_ones(1, height, width)
    shown = upsampled(field.scores, height, width).argmax(0)
    return F.one_hot(shown, len(field.layers)).movedim(-1, 0).float()


def read_points(field: Field, height: int, width: int) -> Tensor:
    """The point that each output pixel comes from, in the layer that shows most there: [H, W, 2], on the CPU."""
    points = torch.stack([layer_points(layer, height, width) for layer in field.layers])
    return (points * layer_shares(field, height, width)[..., None]).sum(0).cpu()
