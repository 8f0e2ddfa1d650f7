"""The report's samples: a reference of each class, beside each method's outputs."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import png, to_pil
from hae.figures.sheets import CELL
from hae.metrics.samples import Samples
from hae.model import Model
from pipeline.execution.job import StoreJob

CLASSES_SHOWN = {"rare": 24, "unseen": 8, "validation": 8}
OUTPUTS_SHOWN = 6


def _files(pixels: Tensor) -> list[bytes]:
    """Images [N, 3, H, W] as PNG files."""
    images = to_pil(pixels)
    for image in images:
        image.thumbnail((CELL, CELL), Image.Resampling.LANCZOS)
    return [png(image) for image in images]


def enlarged(grid_file: Path, side: int) -> bytes:
    """A stage's grid of images of `side` px, as a PNG file in which each is about as large as the other samples."""
    with Image.open(grid_file) as grid:
        return png(ImageOps.scale(grid, max(CELL // side, 1), Image.Resampling.NEAREST))


def gallery(job: StoreJob, model: Model, data: Dataset, group: str) -> list[dict[str, Any]]:
    """The first reference of each of a group's first classes: none is picked by its result."""
    firsts: dict[str, int] = {}
    for reference in Samples(job.input("generate")).references:
        if reference.group == group:
            firsts.setdefault(reference.name, reference.row)
    rows = []
    count = min(job.config.generate.outputs, OUTPUTS_SHOWN)
    methods = sorted(model.methods, key=lambda name: name != job.config.generate.method)
    for name, row in list(firsts.items())[: CLASSES_SHOWN[group]]:
        pixels = data.pixels(torch.tensor([row]))
        outputs = {
            method: _files(model.outputs(pixels[0], count, job.config.seed, model.edit(method))) for method in methods
        }
        rows.append({"name": name, "images": len(data.rows[name]), "reference": _files(pixels), "outputs": outputs})
    return rows
