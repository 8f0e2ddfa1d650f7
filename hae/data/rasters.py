"""PNG and TIFF files that Pillow would cut down: colour of more than 8 bits, and bands beyond colour and alpha."""

import io
import logging
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from hae.data.depth import BYTES, Depth, to_bytes
from hae.data.sizes import require_readable
from hae.data.source_config import Range
from hae.errors import HaeError, require

Tag = ExifTags.Base

# It warns of every interlaced PNG file, which it reads well.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)

MOST_BANDS = 16
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_HEADER_BYTES = 33
# By colour type. Pillow reads 16-bit grey itself.
PNG_BANDS = {2: 3, 4: 2, 6: 4}
PNG_CHUNKS_KEPT = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"pHYs", b"eXIf")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0")
# By photometric interpretation: grey and RGB.
TIFF_COLOURS = {1: 1, 2: 3}
TIFF_PREMULTIPLIED_ALPHA = 1
TIFF_ALPHA = 2


@dataclass(frozen=True)
class Bands:
    """What an image's channels hold: 1 or 3 of colour, then alpha if it has that, then data such as near infrared."""

    colours: int
    alpha: bool = False
    data: int = 0

    @classmethod
    def counted(cls, channels: int) -> "Bands":
        """The bands that a number of channels implies. Two and four end in alpha, as torchvision decodes them."""
        colours = 1 if channels < 3 else 3
        if channels in (2, 4):
            return cls(colours, alpha=True)
        return cls(colours, data=channels - colours)

    @property
    def count(self) -> int:
        return self.colours + self.alpha + self.data


def preview(values: np.ndarray, bands: Bands, levels: Range) -> Image.Image:
    """The colours and alpha of [H, W, C], in 8 bits."""
    channels = to_bytes(values[..., : bands.colours], levels)
    if bands.alpha:
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        channels = np.dstack([channels, to_bytes(values[..., bands.colours], (0, opaque))])
    return Image.fromarray(channels[..., 0] if channels.shape[2] == 1 else channels)


@dataclass(frozen=True)
class Raster:
    """A file's values [H, W, C] as they are stored. `encode` gives a file like it for other values."""

    values: np.ndarray
    bands: Bands
    format: str
    orientation: int
    encode: Callable[[np.ndarray], bytes]

    def picture(self, levels: Range | None) -> Image.Image:
        """An 8-bit image with the file's format and orientation. A deep one has its `Depth` in `info["depth"]`."""
        if self.values.dtype == np.uint8:
            image = preview(self.values, self.bands, BYTES)
        else:
            depth = Depth.of(self.values[..., : self.bands.colours], levels)
            image = preview(self.values, self.bands, depth.range)
            image.info["depth"] = depth
        exif = Image.Exif()
        exif[Tag.Orientation] = self.orientation
        image.info["exif"] = exif.tobytes()
        image.format = self.format
        return image


def _tiff_bands(file: IO[bytes]) -> Bands | None:
    tags = Image.Exif()
    tags.load_from_fp(file)
    samples = tags.get(Tag.SamplesPerPixel, 1)
    colours = TIFF_COLOURS.get(tags.get(Tag.PhotometricInterpretation, 0))
    first_extra = np.ravel(tags.get(Tag.ExtraSamples, TIFF_ALPHA))[0]
    if colours is None or samples == 1 or first_extra == TIFF_PREMULTIPLIED_ALPHA:
        return None
    alpha = samples > colours and bool(first_extra == TIFF_ALPHA)
    bands = Bands(colours, alpha, samples - colours - alpha)
    deep = np.max(tags.get(Tag.BitsPerSample, 1)) > 8
    return bands if deep or bands.data else None


def raster_bands(file: IO[bytes]) -> Bands | None:
    """The bands that a file's header declares. None if Pillow reads all of the file."""
    head = file.read(PNG_HEADER_BYTES)
    file.seek(0)
    bands = None
    if head.startswith(TIFF_SIGNATURES):
        bands = _tiff_bands(file)
    elif head.startswith(PNG_SIGNATURE) and len(head) == PNG_HEADER_BYTES:
        bits, colour_type = head[24:26]
        if bits == 16 and colour_type in PNG_BANDS:
            bands = Bands.counted(PNG_BANDS[colour_type])
    file.seek(0)
    return bands


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type, and the whole chunk."""
    start = len(PNG_SIGNATURE)
    while start + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        end = start + 12 + length
        yield kind, content[start:end]
        start = end


def _read_png(file: IO[bytes]) -> Raster:
    import imagecodecs

    content = file.read()
    require_readable(*struct.unpack_from(">II", content, 16))
    chunks = {kind: chunk for kind, chunk in _png_chunks(content) if kind in PNG_CHUNKS_KEPT}
    exif = Image.Exif()
    exif.load(chunks.get(b"eXIf", b"")[8:-4])

    def encode(values: np.ndarray) -> bytes:
        plain = bytes(imagecodecs.png_encode(values, level=1))
        return b"".join([plain[:PNG_HEADER_BYTES], *chunks.values(), plain[PNG_HEADER_BYTES:]])

    values = imagecodecs.png_decode(content)
    return Raster(values, Bands.counted(values.shape[2]), "PNG", exif.get(Tag.Orientation, 1), encode)


def _encode_tiff(options: dict[str, Any], values: np.ndarray) -> bytes:
    import tifffile

    if options["planarconfig"] == tifffile.PLANARCONFIG.SEPARATE:
        values = np.moveaxis(values, 2, 0)
    file = io.BytesIO()
    tifffile.imwrite(file, values, metadata=None, **options)
    return file.getvalue()


def _read_tiff(file: IO[bytes], bands: Bands) -> Raster:
    import tifffile

    require(bands.count <= MOST_BANDS, f"it has {bands.count} bands, and at most {MOST_BANDS} are read")
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        require_readable(page.imagewidth, page.imagelength)
        values = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
        orientation = int(page.tags.valueof(Tag.Orientation, 1))
        options = {
            "photometric": page.photometric,
            "planarconfig": page.planarconfig,
            "extrasamples": page.extrasamples or None,
            "compression": page.compression,
            "iccprofile": page.iccprofile,
            "extratags": [(Tag.Orientation, "H", 1, orientation, True)] if Tag.Orientation in page.tags else [],
        }
    return Raster(values, bands, "TIFF", orientation, partial(_encode_tiff, options))


def read_raster(file: IO[bytes]) -> Raster | None:
    """A file's bands at their full depth, or None if Pillow reads all of the file."""
    bands = raster_bands(file)
    if bands is None:
        return None
    is_png = file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE
    file.seek(0)
    try:
        return _read_png(file) if is_png else _read_tiff(file, bands)
    except ImportError as error:
        raise HaeError("16-bit colour and extra bands need two packages: pip install tifffile imagecodecs") from error
