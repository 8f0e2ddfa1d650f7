"""Image files, PIL images and tensors. *Pixels* are uint8 [N, 3, H, W]; *images* are floats in [-1, 1]."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal, get_args

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from hae.errors import HaeError, one_line, require, require_at_least

with suppress(ImportError):  # A bare GPU machine may lack it, and only HEIC files need it.
    import pi_heif

    pi_heif.register_heif_opener()

Fit = Literal["crop", "pad", "squash"]

SUFFIXES = frozenset(
    {".bmp", ".gif", ".heic", ".heif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Named, because Pillow would hand a PostScript file of any name to Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "HEIF")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
BACKGROUND = "white"


def require_fit(fit: str) -> None:
    require(fit in get_args(Fit), f"fit must be crop, pad or squash, not {fit!r}")


def upright(image: Image.Image) -> Image.Image:
    """As RGB, with transparency on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image.convert("RGB")


def fit_image(image: Image.Image, size: int, fit: Fit = "crop") -> Image.Image:
    """Upright, as a square: its centre, all of it on white, or all of it stretched."""
    require_fit(fit)
    image = upright(image)
    if fit == "crop":
        return ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS)
    # Not ImageOps.pad, which fails where a thin strip rounds to no pixels.
    width, height = (max(round(size * side / max(image.size)), 1) if fit == "pad" else size for side in image.size)
    square = Image.new("RGB", (size, size), BACKGROUND)
    square.paste(image.resize((width, height), Image.Resampling.LANCZOS), ((size - width) // 2, (size - height) // 2))
    return square


def _formats(file: IO[bytes], name: str) -> tuple[str, ...]:
    """Those that this installation reads. A file that needs the missing one is refused by its first bytes."""
    if "HEIF" in Image.OPEN:
        return FORMATS
    head = file.read(12)
    file.seek(0)
    require(
        head[4:8] != b"ftyp" or head[8:] not in HEIF_BRANDS,
        f"{name} is a HEIC image, which needs a package that is missing here: pip install pi-heif",
    )
    return tuple(each for each in FORMATS if each != "HEIF")


@contextmanager
def open_image(file: IO[bytes], name: str) -> Iterator[Image.Image]:
    """Its first frame. Pillow decodes late, so a failure inside the block is reported as the file's too."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_formats(file, name)) as image:
            yield image
    except Image.UnidentifiedImageError as error:
        raise HaeError(f"{name} is not an image in a known format ({', '.join(FORMATS)})") from error
    except (HaeError, MemoryError):
        raise
    except Exception as error:  # The decoders raise a dozen kinds for a damaged file.
        raise HaeError(f"cannot read the image {name}: {one_line(error)}") from error


def decode_image(file: IO[bytes], size: int, name: str, fit: Fit = "crop") -> Image.Image:
    with open_image(file, name) as image:
        return fit_image(image, size, fit)


def decode_whole(file: IO[bytes], name: str) -> Image.Image:
    with open_image(file, name) as image:
        return upright(image)


def read_whole(path: str | os.PathLike[str]) -> Image.Image:
    require(Path(path).is_file(), f"no such image: {path}")
    with Path(path).open("rb") as file:
        return decode_whole(file, str(path))


def read_image(path: str | os.PathLike[str], size: int, fit: Fit = "crop") -> Image.Image:
    """The file as training and generation see it: upright RGB, a square of `size` px made as `fit` says."""
    require_at_least(1, size=size)
    return fit_image(read_whole(path), size, fit)


def to_pixels(images: Iterable[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)


def to_pil(pixels: Tensor) -> list[Image.Image]:
    return [Image.fromarray(image) for image in pixels.permute(0, 2, 3, 1).cpu().numpy()]


def to_signed(pixels: Tensor) -> Tensor:
    return pixels.float() / 127.5 - 1


def quantise(images: Tensor) -> Tensor:
    return ((images.float() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def save_png(image: Image.Image, file: Path | IO[bytes]) -> None:
    """With no colour profile. Pillow's own compression would take five times as long as making a large image."""
    image.save(file, "PNG", icc_profile=None, compress_level=1 if image.width * image.height > 1 << 20 else -1)
