"""Write a new image as its reference is stored."""

from pathlib import Path, PurePosixPath
from typing import IO, Any

from PIL import ExifTags, Image, JpegImagePlugin

from hae.data.images import SUFFIXES, TURNS, open_image, orientation
from hae.writing import whole_file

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
# A lossy WebP file does not say its quality.
WEBP_QUALITY = 90


def kept_suffix(name: str, file: IO[bytes], title: str) -> str | None:
    """The file's own, or its format's if it has none. None if we cannot write that format."""
    with open_image(file, title) as image:
        usual, own = WRITABLE.get(image.format or ""), PurePosixPath(name).suffix
    return usual and (own if own.lower() in SUFFIXES else usual)


class Stored:
    """An image file: `image` is upright, in the file's own mode."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file, open_image(file, str(path)) as image:
            turn = orientation(image)
            self.format = "JPEG" if image.format == "MPO" else image.format
            self._options: dict[str, Any] = {
                key: image.info[key]
                for key in ("icc_profile", "dpi", "transparency", "progressive")
                if key in image.info
            }
            if self.format == "JPEG":
                self._options |= {
                    "qtables": getattr(image, "quantization", None),
                    "subsampling": JpegImagePlugin.get_sampling(image),
                }
            elif self.format == "WEBP":
                self._options |= {"lossless": b"VP8 " not in path.read_bytes(), "quality": WEBP_QUALITY}
            elif self.format == "TIFF":
                self._options["compression"] = {"tiff_jpeg": "jpeg"}.get(
                    image.info["compression"], image.info["compression"]
                )
            if ExifTags.Base.Orientation in image.getexif():
                self._options["exif"] = Image.Exif()
                self._options["exif"][ExifTags.Base.Orientation] = turn
            self.image = image.transpose(TURNS[turn]) if turn > 1 else image.copy()
        self.image.info = {key: value for key, value in self.image.info.items() if key == "transparency"}
        self._back = TURNS.get({6: 8, 8: 6}.get(turn, turn))

    def save_like(self, image: Image.Image, path: Path) -> None:
        with whole_file(path) as draft:
            (image if self._back is None else image.transpose(self._back)).save(draft, self.format, **self._options)
