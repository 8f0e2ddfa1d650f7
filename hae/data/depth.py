"""Grey images of more than 8 bits. Their files do not say which values are black and white."""

import numpy as np
from PIL import Image

from hae.errors import require

Range = tuple[float, float]

BYTES, WORDS = (0.0, 255.0), (0.0, 65535.0)
# By Pillow's mode: floats, 32-bit integers, and any kind of 16-bit ones.
USUAL = {"F": ((0.0, 1.0), (-1.0, 1.0), BYTES, WORDS), "I": (BYTES, WORDS)}
# As shares of a range: how far values may pass its ends, and how much of it is little.
OVERSHOOT, LITTLE = 0.01, 0.1


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "FI"


def require_range(levels: Range | None) -> None:
    require(
        levels is None or (len(levels) == 2 and 0 < levels[1] - levels[0] < np.inf),
        f"range must be the values of black and white, such as [0, 4095], not {levels}",
    )


def extremes(values: np.ndarray) -> Range:
    low, high = float(values.min()), float(values.max())
    require(np.isfinite(low + high), "it holds NaN or infinite values")
    return low, high


def usual_range(low: float, high: float, mode: str) -> Range | None:
    """The first of the mode's usual ranges that holds the values."""
    for black, white in USUAL.get(mode, (WORDS,)):
        margin = OVERSHOOT * (white - black) * (mode == "F")
        if black - margin <= low and high <= white + margin:
            return black, white
    return None


def range_of(image: Image.Image, given: Range | None) -> Range:
    """The given range, else a usual one, else the image's own darkest and brightest values."""
    if not is_deep(image):
        return BYTES
    low, high = extremes(np.asarray(image))
    return given or usual_range(low, high, image.mode) or (low, high if high > low else low + 1)


def share_used(image: Image.Image, levels: Range) -> float:
    low, high = extremes(np.asarray(image))
    return (high - low) / (levels[1] - levels[0])


def to_bytes(values: np.ndarray, levels: Range) -> np.ndarray:
    if levels == WORDS and values.dtype.kind != "f":
        return (values.clip(0, None) >> 8).clip(0, 255).astype(np.uint8)
    return (
        ((values.astype(np.float32) - levels[0]) * (255 / (levels[1] - levels[0])))
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )
