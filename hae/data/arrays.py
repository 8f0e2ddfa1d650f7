"""LoFGAN's `.npy` files: one array of [class, image, height, width, channel]."""

import io
from typing import IO

import numpy as np
from PIL import Image

from hae.data.depth import BYTES, to_bytes, usual_range
from hae.data.files import Directory, Files
from hae.data.records import Contents, Record
from hae.data.source_config import Range, SourceConfig
from hae.data.splits import LEAST_CLASSES
from hae.errors import HaeError, one_line, require

# The first rows are the seen classes. How many, for the classes of Flowers, Animal Faces and VGGFaces:
PUBLISHED_SEEN = {102: 85, 149: 119, 2354: 1802}


def _load(files: Files, name: str) -> np.ndarray:
    try:
        if isinstance(files, Directory):
            return np.lib.format.open_memmap(files.path / name, "r")
        return np.lib.format.read_array(files.open(name), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise HaeError(
            f"{files.path / name} is not a whole array of plain numbers ({one_line(error)}). One of Python objects "
            "could run code, and is never loaded: save it again as uint8, or write the images into class folders"
        ) from error


def _range(array: np.ndarray, title: str) -> Range:
    """The array's black and white, judged by each class's first image."""
    low = float(np.nanmin(array[:, 0]))
    high = float(np.nanmax(array[:, 0]))
    levels = usual_range(low, high, "F" if array.dtype.kind == "f" else "I")
    if levels is None or levels[1] > BYTES[1]:
        raise HaeError(f"{title} has values from {low:g} to {high:g}: give its black and white as --data.range")
    return levels


def read_array(files: Files, name: str, config: SourceConfig) -> Contents:
    """A class is named by its row, from 0."""
    array = _load(files, name)
    title = str(files.path / name)
    require(array.dtype.kind in "uif", f"{title} must hold numbers, not {array.dtype}")
    grey = array.ndim == 4 and array.shape[-1] > 4
    require(
        array.size and (grey or (array.ndim == 5 and array.shape[-1] in (1, 3))),
        f"{title} must have the shape [classes, images, height, width, 3], not {list(array.shape)}",
    )
    planes = array.shape[1] if grey and array.shape[1] in (1, 3) and config.layout != "first_axis" else 0
    doubt = (
        f"{title} has the shape {list(array.shape)}, which looks like channels-first images with no classes: save it "
        "as [classes, images, height, width, 3], or pass --data.layout first_axis if its rows are grey classes"
    )
    require(planes != 3, doubt)
    levels = config.range or _range(array, title)
    classes, images = array.shape[:2]
    seen = PUBLISHED_SEEN.get(classes, classes - max(LEAST_CLASSES, round(config.unseen_share * classes)))
    records = [
        Record(f"{row}/{row * images + index:09}", str(row), "train" if row < seen else "test")
        for row in range(classes)
        for index in range(images)
    ]

    def open_image(image: str) -> IO[bytes]:
        values = array[divmod(int(image.partition("/")[2]), images)].astype(np.float32)
        require(np.isfinite(values).all(), f"{image} in {title} holds values that are not numbers")
        pixels = to_bytes(values, levels)
        file = io.BytesIO()
        Image.fromarray(pixels[..., 0] if array.shape[4:] == (1,) else pixels).save(file, "PPM")
        file.seek(0)
        return file

    notes = [doubt] if planes else []
    return Contents(f"LoFGAN's array, {array.dtype} {list(array.shape)}", records, open_image, notes)
