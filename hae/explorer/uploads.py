"""A photo that was dropped on the page."""

import math
import re
from functools import lru_cache, partial
from pathlib import Path

from PIL import Image

from hae.data.sizes import Size, scaled
from hae.model import Model

# A slider's every move sends twelve images to the browser.
MOST_PREVIEW_PIXELS = 300_000
SAMPLE_CREDIT = "Sample photo by vultilion on Flickr, CC BY 2.0"


def sample_photo() -> Image.Image:
    """One that scikit-learn ships."""
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image("flower.jpg"))


class Upload:
    """`at(size)` is the photo for outputs of a size."""

    def __init__(self, image: Image.Image, model: Model, name: str) -> None:
        self.stem = re.sub(r"[^\w-]+", "_", Path(name).stem)[:80]
        self.image, self.at = image, lru_cache(maxsize=2)(partial(model.photo, image))

    def preview_size(self, size: Size) -> Size:
        """The size itself, or a smaller one if its outputs are too large to show."""
        if size == "resolution":
            return size
        width, height = scaled(*self.image.size, size)
        shrink = math.sqrt(MOST_PREVIEW_PIXELS / (width * height))
        return size if shrink >= 1 else max(int(min(width, height) * shrink), 1)
