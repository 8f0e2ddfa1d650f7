"""The report's samples: a reference of each class, beside each method's outputs."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.figures.grids import grid
from hae.figures.pages import inline
from hae.metrics.samples import Samples
from hae.model import Model
from pipeline.execution.job import StoreJob

CLASSES_SHOWN, OUTPUTS_SHOWN, LARGEST_CELL = {"rare": 24, "unseen": 8, "validation": 8}, 6, 96


def _strip(pixels: Tensor) -> str:
    """Images [N, 3, H, W] in a row."""
    image = grid(pixels[None])
    image.thumbnail((image.width, LARGEST_CELL), Image.Resampling.LANCZOS)
    return inline(png(image))


def gallery(job: StoreJob, model: Model, data: Dataset, group: str) -> list[dict[str, Any]]:
    """The first reference of each of a group's first classes: none is picked by its result."""
    firsts: dict[str, int] = {}
    for reference in Samples(job.input("generate")).references:
        if reference.group == group:
            firsts.setdefault(reference.name, reference.row)
    rows, count = [], min(job.config.generate.outputs, OUTPUTS_SHOWN)
    methods = sorted(model.methods, key=lambda name: name != job.config.generate.method)
    for name, row in list(firsts.items())[: CLASSES_SHOWN[group]]:
        pixels = data.pixels(torch.tensor([row]))
        made = {each: _strip(model.outputs(pixels[0], count, job.config.seed, model.edit(each))) for each in methods}
        rows.append({"name": name, "images": len(data.rows[name]), "strips": {"Reference": _strip(pixels)} | made})
    return rows
