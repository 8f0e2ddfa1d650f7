"""The report's section on a calibrated method."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.data.photos import Photo
from hae.figures.sections import Section, Table
from hae.figures.sheets import sheet
from hae.methods.base import Method
from hae.metrics.references import pictured_references
from hae.recipes.recipe import Recipe
from hae.seeding import stream

STRENGTHS = (0.4, 0.7, 1.0)


def strength_section(method: Method, data: Dataset, recipe: Recipe, findings: Mapping[str, Any]) -> Section:
    (names, pairs), curve = pictured_references(data, recipe.seed), findings["curve"]

    def outputs(reference: Tensor, name: str, strength: float) -> Tensor:
        draw = stream(recipe.seed, "figure", name)
        return torch.stack([*method.generate([Photo(reference)], 4, draw, {"strength": strength})])

    rows = [
        [pair[:1], *(outputs(pair[:1], name, strength) for strength in STRENGTHS)]
        for pair, name in zip(pairs, names, strict=True)
    ]
    keeps = {f"{each:g}": f"{keep:.2f}" for each, keep in zip(curve["strengths"], curve["retentions"], strict=True)}
    return Section(
        "strength and keep",
        "How often the validation classes' outputs kept their class, as a share of how often their references did "
        f"({curve['real']:.2f}). A keep of {recipe.generate.keep:g} gives strength {findings['strength']:.2f}.",
        Table([{"Strength": "Keep"} | keeps]),
        sheets={"": png(sheet(rows, names, ["Reference", *(f"Strength {each:g}" for each in STRENGTHS)]))},
    )
