"""Image files, PIL images and tensors. *Pixels* are uint8 [N, 3, H, W]; *images* are floats in [-1, 1]."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from torch import Tensor

from hae.data.depth import BYTES, LITTLE, Depth, is_deep, to_bytes
from hae.data.rasters import read_raster
from hae.data.sizes import require_readable
from hae.data.source_config import Fit, Range, require_fit
from hae.errors import HaeError, HaeWarning, one_line, require, require_at_least
from hae.writing import whole_file

with suppress(ImportError):  # A bare GPU machine may lack it, and only HEIC files need it.
    import pi_heif

    pi_heif.register_heif_opener()

# Slide scanners embed colour profiles of several megabytes, and Pillow has only this way to allow them.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 << 20)

SUFFIXES = frozenset(
    {".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Named, because Pillow would hand a PostScript file of any name to Ghostscript.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "HEIF")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
BACKGROUND = "white"
PIXELS_PER_STRIP = 1 << 19
# An empty private chunk that marks a PNG file as a command's output. By its name, editors drop it when they save.
OUTPUT_CHUNK = b"haEO"
# In bytes: the signature and the first chunk, after which any other may come.
PNG_HEADER = 33
# In pixels. A larger image is compressed quickly, as the usual way would take five times as long as making it.
LARGE_PNG = 1 << 20
# By EXIF orientation: what sets the image upright. Each undoes itself, except that 6 and 8 undo each other.
TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))


def orientation(image: Image.Image) -> int:
    """The EXIF value that is still to be applied. Some decoders apply it themselves, as they load."""
    image.load()
    value = image.getexif().get(ExifTags.Base.Orientation)
    return int(value) if value in TURNS else 1


def depth_of(image: Image.Image, levels: Range | None) -> Depth | None:
    """An image's depth, or None for 8 bits. Deep colour has been scaled already, by `open_image`."""
    return Depth.of(np.asarray(image), levels) if is_deep(image) else image.info.get("depth")


def _opaque(image: Image.Image, levels: Range) -> Image.Image:
    if is_deep(image):
        return Image.fromarray(to_bytes(np.asarray(image), levels))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image


def eight_bits(image: Image.Image, levels: Range | None = None) -> Image.Image:
    """The image as grey or RGB, with transparency on white. `levels` are a deep image's black and white.

    An image that needs no change is not copied, and any other is converted in strips, as it may be very large.
    """
    if image.mode in ("L", "RGB") and not image.has_transparency_data:
        return image
    levels = Depth.of(np.asarray(image), levels).range if is_deep(image) else BYTES
    rows = max(PIXELS_PER_STRIP // image.width, 1)
    result = Image.new("L" if is_deep(image) or image.mode in ("1", "LA") else "RGB", image.size)
    for top in range(0, image.height, rows):
        strip = _opaque(image.crop((0, top, image.width, min(top + rows, image.height))), levels)
        result.paste(strip.convert(result.mode), (0, top))
    return result


def upright(image: Image.Image, levels: Range | None = None) -> Image.Image:
    """The image in `eight_bits`, turned as its EXIF data says."""
    require_readable(*image.size)
    turn = TURNS.get(orientation(image))
    image = eight_bits(image, levels)
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}
    return image


def fit_image(image: Image.Image, size: int, fit: Fit = "crop", levels: Range | None = None) -> Image.Image:
    """Upright, as an RGB square: its centre, all of it on white, or all of it stretched."""
    require_fit(fit)
    image = upright(image, levels)
    if fit == "crop":
        return ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS).convert("RGB")
    # Not ImageOps.pad, which fails where a thin strip rounds to no pixels.
    width = height = size
    if fit == "pad":
        width = max(round(size * image.width / max(image.size)), 1)
        height = max(round(size * image.height / max(image.size)), 1)
    square = Image.new("RGB", (size, size), BACKGROUND)
    square.paste(image.resize((width, height), Image.Resampling.LANCZOS), ((size - width) // 2, (size - height) // 2))
    return square


def _formats(file: IO[bytes], name: str) -> tuple[str, ...]:
    """The formats that this installation reads. A file that needs the missing one is refused by its first bytes."""
    if "HEIF" in Image.OPEN:
        return FORMATS
    head = file.read(12)
    file.seek(0)
    require(
        head[4:8] != b"ftyp" or head[8:] not in HEIF_BRANDS,
        f"{name} is a HEIC image, which needs a package that is missing here: pip install pi-heif",
    )
    return tuple(name for name in FORMATS if name != "HEIF")


@contextmanager
def open_image(file: IO[bytes], name: str, levels: Range | None = None) -> Iterator[Image.Image]:
    """A file's first frame. Colour of more than 8 bits comes scaled to 8, with `levels` as its black and white.

    Pillow decodes late, so a failure inside the block is reported as the file's too.
    """
    formats = _formats(file, name)
    try:
        raster = read_raster(file)
        with raster.picture(levels) if raster else Image.open(file, formats=formats) as image:
            require_readable(*image.size)
            yield image
    except Image.UnidentifiedImageError as error:
        raise HaeError(f"{name} is not an image in a known format ({', '.join(FORMATS)})") from error
    except MemoryError:
        raise
    except Exception as error:  # The decoders raise a dozen kinds for a damaged file.
        raise HaeError(f"cannot read the image {name}: {one_line(error)}") from error


def decode_image(file: IO[bytes], size: int, name: str, fit: Fit = "crop", levels: Range | None = None) -> Image.Image:
    with open_image(file, name, levels) as image:
        return fit_image(image, size, fit, levels)


def decode_whole(file: IO[bytes], name: str, levels: Range | None = None) -> Image.Image:
    with open_image(file, name, levels) as image:
        depth = depth_of(image, levels)
        whole = upright(image, levels)
    if depth and depth.used < LITTLE:
        warnings.warn(
            f"{name} uses {depth.used:.0%} of the range {depth.black:g} to {depth.white:g}, and so looks nearly flat: "
            "rescale it, or train with --data.range",
            HaeWarning,
            stacklevel=2,
        )
    return whole


def read_whole(path: str | os.PathLike[str], levels: Range | None = None) -> Image.Image:
    require(Path(path).is_file(), f"no such image: {path}")
    with Path(path).open("rb") as file:
        return decode_whole(file, str(path), levels)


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


def png(image: Image.Image) -> bytes:
    """A file with no colour profile."""
    file = io.BytesIO()
    level = 1 if image.width * image.height > LARGE_PNG else -1
    image.save(file, "PNG", icc_profile=None, compress_level=level)
    return file.getvalue()


def output_png(image: Tensor) -> bytes:
    """A uint8 image [3, H, W] as a file. Pillow tries five filters on each row, which takes longer than an edit."""
    if image[0].numel() <= LARGE_PNG:
        return png(to_pil(image[None])[0])
    from imagecodecs import PNG, png_encode

    values = np.ascontiguousarray(image.permute(1, 2, 0).numpy())
    return bytes(png_encode(values, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.PAETH))


def write_pngs(images: Iterable[Tensor], files: Iterable[Path]) -> None:
    """Write each uint8 [3, H, W] to its file, which is whole or absent, and which `is_output` recognises."""
    for image, path in zip(images, files, strict=True):
        content = output_png(image)
        with whole_file(path) as draft, draft.open("wb") as file:
            file.write(content[:PNG_HEADER])
            PngImagePlugin.putchunk(file, OUTPUT_CHUNK, b"")
            file.write(content[PNG_HEADER:])


def is_output(path: Path) -> bool:
    """Whether `write_pngs` wrote the file. Its name cannot tell: `rose-001.png` may be the user's own."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return (OUTPUT_CHUNK, b"") in getattr(image, "private_chunks", ())
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
