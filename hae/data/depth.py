"""Images of more than 8 bits a channel. Their files do not say which values are black and white."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from hae.data.source_config import Range
from hae.errors import require

BYTES = (0.0, 255.0)
WORDS = (0.0, 65535.0)
# By Pillow's mode: floats and 32-bit integers. Any kind of 16-bit integers has only WORDS.
USUAL_RANGES = {"F": ((0.0, 1.0), (-1.0, 1.0), BYTES, WORDS), "I": (BYTES, WORDS)}
# The share of a range by which floats may pass its ends.
OVERSHOOT = 0.01
# An image that uses less of its range than this looks flat.
LITTLE = 0.1


@dataclass(frozen=True)
class Depth:
    """A deep image's Pillow mode, its values of black and white, and the share of that range which it uses."""

    mode: str
    black: float
    white: float
    used: float

    @classmethod
    def of(cls, values: np.ndarray, given: Range | None) -> "Depth":
        """The range is the given one, else a usual one, else the darkest and brightest of the values."""
        low, high = extremes(values)
        mode = {"f": "F", "i": "I"}.get(values.dtype.kind, "I;16")
        black, white = given or usual_range(low, high, mode) or own_range(values)
        return cls(mode, black, white, (high - low) / (white - black))

    @property
    def range(self) -> Range:
        return self.black, self.white


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "FI"


def extremes(values: np.ndarray) -> Range:
    low = float(values.min())
    high = float(values.max())
    require(np.isfinite(low + high), "it holds NaN or infinite values")
    return low, high


def own_range(values: np.ndarray) -> Range:
    """The darkest and brightest values, never equal."""
    low, high = extremes(values)
    return low, high if high > low else low + 1


def usual_range(low: float, high: float, mode: str) -> Range | None:
    """The first of the mode's usual ranges that holds the values."""
    for black, white in USUAL_RANGES.get(mode, (WORDS,)):
        margin = OVERSHOOT * (white - black) if mode == "F" else 0
        if black - margin <= low and high <= white + margin:
            return black, white
    return None


def editing_range(values: np.ndarray, given: Range | None) -> Range:
    """The black and white under which values are edited and then written back.

    It clips nothing, and 12-bit values in a 16-bit file are not relit as if they were nearly black.
    """
    if values.dtype == np.uint8:
        return BYTES
    depth = Depth.of(values, given)
    if given is None and depth.used < LITTLE:
        return own_range(values)
    low, high = extremes(values)
    return min(depth.black, low), max(depth.white, high)


def to_bytes(values: np.ndarray, levels: Range) -> np.ndarray:
    if levels == WORDS and values.dtype.kind != "f":
        return (values.clip(0, None) >> 8).clip(0, 255).astype(np.uint8)
    black, white = levels
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    return scaled.round().clip(0, 255).astype(np.uint8)
