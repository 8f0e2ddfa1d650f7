"""The size and number of outputs. This imports no torch, so the command line can read it."""

from numbers import Integral
from typing import Literal

from hae.errors import HaeError, require, require_at_least, require_whole

# The shorter side in pixels, the reference's own size, or the square that the networks read.
Size = int | Literal["original", "resolution"]

LARGEST_SIZE = 16_384
# As in a JPEG file. Resampling takes memory for each row and column, however few pixels a thin strip has.
LONGEST_SIDE = 65_535
MOST_PIXELS = 180_000_000
MOST_OUTPUTS = 100_000


def as_size(value: object) -> Size:
    """An output size, from a number or from text."""
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if isinstance(value, str) and value in ("original", "resolution"):
        return value  # type: ignore[return-value]
    if isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= LARGEST_SIZE:
        return int(value)
    raise HaeError(
        f"size must be 'original', 'resolution', or the shorter side from 1 to {LARGEST_SIZE} px, not {value!r}"
    )


def require_readable(width: int, height: int) -> None:
    require(
        max(width, height) <= LONGEST_SIDE and width * height <= MOST_PIXELS,
        f"an image of {width} × {height} px is over the limit of {LONGEST_SIDE:,} px a side and "
        f"{MOST_PIXELS // 10**6} megapixels: cut it into tiles",
    )


def scaled(width: int, height: int, size: Size) -> tuple[int, int]:
    """The width and height of an output that shows the whole frame."""
    if isinstance(size, int):
        shorter = min(width, height)
        width = round(width * size / shorter)
        height = round(height * size / shorter)
    require(
        width * height <= MOST_PIXELS,
        f"an output of {width} × {height} px is over {MOST_PIXELS // 10**6} megapixels: ask for a smaller size",
    )
    require(
        max(width, height) <= LONGEST_SIDE,
        f"an output of {width} × {height} px has a side of over {LONGEST_SIDE:,} px: ask for a smaller size",
    )
    return width, height


def require_count(n: int, least: int = 1) -> None:
    """Refuse a bad number of outputs for one image."""
    require_whole(n=n)
    require_at_least(least, n=n)
    require(n <= MOST_OUTPUTS, f"n must be at most {MOST_OUTPUTS:,}, not {n:,}")
