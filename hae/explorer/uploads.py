"""A photo that was dropped on the page."""

import math
import re
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from hae.data.depth import LITTLE, own_range
from hae.data.images import depth_of, open_image, upright
from hae.data.rasters import read_raster
from hae.data.sizes import Size, scaled
from hae.data.source_config import Range
from hae.model import Model

# A slider's every move sends twelve images to the browser.
MOST_PREVIEW_PIXELS = 300_000
SAMPLE_CREDIT = "Sample photo by vultilion on Flickr, CC BY 2.0"


def sample_photo() -> Image.Image:
    """One that scikit-learn ships."""
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image("flower.jpg"))


class Upload:
    """`at(size)` is the photo for outputs of a size. `note` is what the user should know of how it was read."""

    def __init__(self, image: Image.Image, model: Model, name: str, note: str = "") -> None:
        self.stem = re.sub(r"[^\w-]+", "_", Path(name).stem)[:80]
        self.image = image
        self.note = note
        self.at = lru_cache(maxsize=2)(partial(model.photo, image))

    def preview_size(self, size: Size) -> Size:
        """The size itself, or a smaller one if its outputs are too large to show."""
        if size == "resolution":
            return size
        width, height = scaled(*self.image.size, size)
        shrink = math.sqrt(MOST_PREVIEW_PIXELS / (width * height))
        return size if shrink >= 1 else max(int(min(width, height) * shrink), 1)


def _own_levels(path: Path) -> Range:
    """The darkest and brightest of a deep image's stored values."""
    with path.open("rb") as file:
        raster = read_raster(file)
        if raster:
            return own_range(raster.values[..., : raster.bands.colours])
        with open_image(file, path.name) as image:
            return own_range(np.asarray(image))


def read_upload(path: Path, model: Model) -> Upload:
    """A deep image that would look flat is stretched, unless the model was trained with a range of its own."""
    with path.open("rb") as file, open_image(file, path.name, model.range) as image:
        depth = depth_of(image, model.range)
        picture = upright(image, model.range)
    if depth is None or depth.used >= LITTLE:
        return Upload(picture, model, path.name)
    use = f"{path.name} uses {depth.used:.0%} of the range {depth.black:g} to {depth.white:g}"
    if model.range:
        return Upload(picture, model, path.name, f"{use}, which the model was trained with, and so looks nearly flat.")
    black, white = _own_levels(path)
    with path.open("rb") as file, open_image(file, path.name, (black, white)) as image:
        stretched = upright(image, (black, white))
    note = f"{use}, so this page takes {black:g} as black and {white:g} as white. For hae generate, rescale it first."
    return Upload(stretched, model, path.name, note)
