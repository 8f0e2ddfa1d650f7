"""Synthetic pictures, and data sets of them."""

import io

import numpy as np
from PIL import Image, ImageDraw


def blobs(seed, size=(64, 48)):
    """Smooth patches of random colours."""
    cells = np.random.default_rng(seed).integers(20, 236, (5, 6, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def cutout():
    """A pale disc, with black stored under its transparent ground."""
    image = Image.new("RGBA", (64, 48))
    ImageDraw.Draw(image).ellipse((16, 8, 48, 40), fill=(245, 235, 210, 255))
    return image


def resaved(image, quality=75):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def write_files(folder, files):
    """`files` maps names to images or text, or lists names that each get a picture of their own."""
    if not isinstance(files, dict):
        files = {name: blobs(seed) for seed, name in enumerate(files)}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content, "utf-8")
        else:
            content.save(folder / name)
    return folder
