"""Write a new image as its reference is stored."""

import io
from bisect import bisect_left
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin

from hae.data.depth import editing_range
from hae.data.images import SUFFIXES, TURNS, eight_bits, open_image, orientation
from hae.data.rasters import Raster, preview, read_raster
from hae.data.source_config import Range
from hae.edits.fields import Field
from hae.transform.pixels import Change, edit_array, edit_image, image_range
from hae.transform.targets import move_mask_image, move_values
from hae.writing import whole_file, write_whole

WRITABLE = {
    "PNG": ".png",
    "JPEG": ".jpg",
    "MPO": ".jpg",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm",
    "TIFF": ".tif",
    "WEBP": ".webp",
}
QUALITIES = range(1, 101)
# By EXIF orientation: the axes that are flipped to set an array upright. From 5 on, its axes are swapped first.
FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


def kept_suffix(name: str, file: IO[bytes], title: str) -> str | None:
    """The file's own suffix, or its format's if it has none. None if we cannot write that format."""
    with open_image(file, title) as image:
        usual = WRITABLE.get(image.format or "")
    given = PurePosixPath(name).suffix
    return usual and (given if given.lower() in SUFFIXES else usual)


def _encoded(image: Image.Image, file_format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def _luminance_table(jpeg: bytes) -> np.ndarray:
    return np.array(JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg)).quantization[0])


@cache
def _standard_table(quality: int) -> np.ndarray:
    return _luminance_table(_encoded(Image.new("L", (8, 8)), "JPEG", quality=quality))


def _tiff_jpeg_quality(image: TiffImagePlugin.TiffImageFile, content: bytes) -> int:
    """The quality whose table is nearest to the file's. That stands in a tag, or in the first strip or tile."""
    tags = image.tag_v2
    first = (tags.get(TiffImagePlugin.STRIPOFFSETS) or tags[TiffImagePlugin.TILEOFFSETS])[0]
    shared_tables = tags.get(TiffImagePlugin.JPEGTABLES)
    table = _luminance_table(shared_tables[:-2] + content[first + 2 :] if shared_tables else content[first:])
    return min(QUALITIES, key=lambda quality: np.abs(_standard_table(quality) - table).sum())


def _webp_quality(image: Image.Image, content: bytes) -> int:
    """A lossy WebP file does not say its quality, so this is the one that gives the picture a file as large."""
    size = len(content) - sum(len(image.info.get(key) or b"") for key in ("icc_profile", "exif", "xmp"))
    place = bisect_left(QUALITIES[:-1], size, key=lambda quality: len(_encoded(image, "WEBP", quality=quality)))
    return QUALITIES[place]


def _save_options(image: Image.Image, content: bytes) -> dict[str, Any]:
    kept = ("icc_profile", "dpi", "transparency", "progressive")
    options: dict[str, Any] = {key: image.info[key] for key in kept if key in image.info}
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        options["qtables"] = image.quantization
        options["subsampling"] = JpegImagePlugin.get_sampling(image)
    elif isinstance(image, TiffImagePlugin.TiffImageFile):
        compression = image.info["compression"]
        options["compression"] = "jpeg" if compression == "tiff_jpeg" else compression
        if compression == "jpeg":
            options["quality"] = _tiff_jpeg_quality(image, content)
    elif image.format == "WEBP":
        options |= {"quality": _webp_quality(image, content)} if b"VP8 " in content else {"lossless": True}
    elif image.format == "GIF":
        options["optimize"] = False  # It would renumber the palette.
    return options


class PillowReference:
    """An image file, held upright in its own mode."""

    def __init__(self, path: Path, levels: Range | None) -> None:
        content = path.read_bytes()
        with open_image(io.BytesIO(content), str(path)) as image:
            turn = orientation(image)
            self._format = "JPEG" if image.format == "MPO" else image.format
            self._options = _save_options(image, content)
            if ExifTags.Base.Orientation in image.getexif():
                self._options["exif"] = Image.Exif()
                self._options["exif"][ExifTags.Base.Orientation] = turn
            self._image = image.transpose(TURNS[turn]) if turn > 1 else image.copy()
        self._image.info = {key: value for key, value in self._image.info.items() if key == "transparency"}
        self._turn_back = TURNS.get({6: 8, 8: 6}.get(turn, turn))
        self._levels = image_range(self._image, levels)
        self.size = self._image.size

    def picture(self) -> Image.Image:
        return eight_bits(self._image, self._levels)

    @property
    def has_only_colours(self) -> bool:
        return not self._image.has_transparency_data

    def write_edited(self, change: Change, path: Path) -> None:
        self._write(edit_image(self._image, change, self._levels), path)

    def write_moved(self, field: Field, path: Path) -> None:
        self._write(move_mask_image(self._image, field), path)

    def _write(self, image: Image.Image, path: Path) -> None:
        if self._turn_back is not None:
            image = image.transpose(self._turn_back)
        with whole_file(path) as draft:
            image.save(draft, self._format, **self._options)


class RasterReference:
    """The same for deep colour and extra bands."""

    def __init__(self, raster: Raster, levels: Range | None) -> None:
        self._raster = raster
        self._swapped = raster.orientation in range(5, 9)
        self._flipped = FLIPPED_AXES.get(raster.orientation, ())
        self._values = np.flip(raster.values.swapaxes(0, 1) if self._swapped else raster.values, self._flipped)
        self._levels = editing_range(self._values[..., : raster.bands.colours], levels)
        self.size = self._values.shape[1], self._values.shape[0]

    def picture(self) -> Image.Image:
        return eight_bits(preview(self._values, self._raster.bands, self._levels))

    @property
    def has_only_colours(self) -> bool:
        return not (self._raster.bands.alpha or self._raster.bands.data)

    def write_edited(self, change: Change, path: Path) -> None:
        self._write(edit_array(self._values, change, self._raster.bands, self._levels), path)

    def write_moved(self, field: Field, path: Path) -> None:
        self._write(move_values(self._values, field), path)

    def _write(self, values: np.ndarray, path: Path) -> None:
        values = np.flip(values, self._flipped)
        if self._swapped:
            values = values.swapaxes(0, 1)
        write_whole(path, self._raster.encode(np.ascontiguousarray(values)))


Reference = PillowReference | RasterReference


def read_reference(path: Path, levels: Range | None = None) -> Reference:
    """`levels` are a deep image's black and white."""
    with path.open("rb") as file:
        raster = read_raster(file)
    return RasterReference(raster, levels) if raster else PillowReference(path, levels)
