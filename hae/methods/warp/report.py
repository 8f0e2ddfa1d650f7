"""The report's sections on the `warp` method."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.photos import Photo, as_photos
from hae.figures.sections import Section, Table
from hae.figures.sheets import png, sheet
from hae.figures.tables import with_interval
from hae.methods.warp.method import Warp
from hae.metrics.references import pictured_references
from hae.recipes.recipe import Recipe
from hae.seeding import stream

STRENGTHS, FRAMES = (0.4, 0.7, 1.0), 9


def _ball(findings: Mapping[str, Any]) -> str:
    radius, families = findings["radius"], findings["families"]
    blurred, mixed = (with_interval(*map(radius[name].get, ("value", "low", "high"))) for name in ("blurred", "mixed"))
    text = (
        "The codes of {images} validation images lie at radius {mean:.2f} ± {std:.2f}. ".format(**radius)
        + f"Blurring an image changes that by {blurred}, and mixing it with another class's by {mixed}."
    )
    return text + (
        " The class names fall into {families} families. Clusters of the classes' codes match those with an adjusted "
        "Rand index of {ball:.2f}, and clusters of their mean images with {pixels:.2f}.".format(**families)
        if families
        else ""
    )


def sections(method: Warp, data: Dataset, recipe: Recipe, findings: Mapping[str, Any]) -> list[Section]:
    (names, pairs), curve = pictured_references(data, recipe.seed), findings["curve"]
    references = torch.stack([pair[0] for pair in pairs])
    photos, ends = as_photos(references), [(Photo(pair[:1]), Photo(pair[-1:])) for pair in pairs]

    def outputs(photo: Photo, name: str, strength: float) -> Tensor:
        return torch.stack([*method.generate([photo], 4, stream(recipe.seed, "figure", name), {"strength": strength})])

    by_strength = [
        [photo.pixels, *(outputs(photo, name, strength) for strength in STRENGTHS)]
        for photo, name in zip(photos, names, strict=True)
    ]
    frames = [[torch.stack([*method.interpolate(*each, FRAMES, {})])] for each in ends]
    carried = [[references[:0], references]] + [
        [pair, torch.stack([method.transfer(photo, *each, 1.0, {}) for photo in photos])]
        for pair, each in zip(pairs, ends, strict=True)
    ]
    keeps = {
        f"{strength:g}": f"{keep:.2f}" for strength, keep in zip(curve["strengths"], curve["retentions"], strict=True)
    }
    return [
        Section(
            "strength and keep",
            "How often the validation classes' outputs kept their class, as a share of how often their references did "
            f"({curve['real']:.2f}). A keep of {recipe.generate.keep:g} gives strength {findings['strength']:.2f}.",
            Table([{"Strength": "Keep"} | keeps]),
            sheets={"": png(sheet(by_strength, names, ["Reference", *(f"Strength {each:g}" for each in STRENGTHS)]))},
        ),
        Section(
            "interpolation and edit transfer",
            _ball(findings),
            sheets={
                "Along the geodesic between two images of a class": png(sheet(frames, names, [""])),
                "One pair's edit on other classes": png(
                    sheet(carried, ["Before", *names], ["From, to", "The same edit"])
                ),
            },
        ),
    ]
