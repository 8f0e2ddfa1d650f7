"""Image files, PIL images and tensors. *Pixels* are uint8 [N, 3, H, W]; *images* are floats in [-1, 1]."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from hae.errors import HaeError, require, require_at_least

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
# Named, because Pillow would hand a PostScript file of any name to Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
BACKGROUND = "white"


def fit_image(image: Image.Image, size: int) -> Image.Image:
    """Upright RGB, with transparency on white, cropped to its central square and resized."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.LANCZOS)


def decode_image(file: IO[bytes], size: int, name: str) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            return fit_image(image, size)
    except Image.UnidentifiedImageError as error:
        raise HaeError(f"{name} is not an image in a known format ({', '.join(FORMATS)})") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise HaeError(f"cannot read the image {name}: {error}") from error


def read_image(path: str | os.PathLike[str], size: int) -> Image.Image:
    """The file as training and generation see it: upright RGB, its central square at `size` px."""
    require_at_least(1, size=size)
    require(Path(path).is_file(), f"no such image: {path}")
    with Path(path).open("rb") as file:
        return decode_image(file, size, str(path))


def to_pixels(images: Iterable[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)


def to_pil(pixels: Tensor) -> list[Image.Image]:
    return [Image.fromarray(image) for image in pixels.permute(0, 2, 3, 1).cpu().numpy()]


def to_signed(pixels: Tensor) -> Tensor:
    return pixels.float() / 127.5 - 1


def quantise(images: Tensor) -> Tensor:
    return ((images.float() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)
