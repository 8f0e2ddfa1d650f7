"""The report's sections on the `warp` method."""

from collections.abc import Mapping
from typing import Any

import torch

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.data.photos import Photo, as_photos
from hae.figures.sections import Section
from hae.figures.sheets import sheet
from hae.methods.strengths import strength_section
from hae.methods.warp.method import Warp
from hae.metrics.references import pictured_references
from hae.recipes.recipe import Recipe

FRAMES = 9


def sections(method: Warp, data: Dataset, recipe: Recipe, findings: Mapping[str, Any]) -> list[Section]:
    names, pairs = pictured_references(data, recipe.seed)
    references = torch.stack([pair[0] for pair in pairs])
    photos, ends = as_photos(references), [(Photo(pair[:1]), Photo(pair[-1:])) for pair in pairs]
    frames = [[torch.stack([*method.interpolate(*each, FRAMES, {})])] for each in ends]
    carried = [[references[:0], references]] + [
        [pair, torch.stack([method.transfer(photo, *each, 1.0, {}) for photo in photos])]
        for pair, each in zip(pairs, ends, strict=True)
    ]
    return [
        strength_section(method, data, recipe, findings),
        Section(
            "interpolation and edit transfer",
            sheets={
                "Along the geodesic between two images of a class": png(sheet(frames, names, [""])),
                "One pair's edit on other classes": png(
                    sheet(carried, ["Before", *names], ["From, to", "The same edit"])
                ),
            },
        ),
    ]
