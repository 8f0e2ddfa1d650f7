"""The report's sections on the `warp` method."""

import torch

from hae.data.images import png
from hae.data.photos import Photo, as_photos
from hae.figures.sections import Section
from hae.figures.sheets import sheet
from hae.methods.calibrating import strength_sections
from hae.methods.implementation import ReportInputs
from hae.methods.warp.method import Warp
from hae.metrics.references import pictured_references

FRAMES = 9


def sections(method: Warp, inputs: ReportInputs) -> list[Section]:
    names, pairs = pictured_references(inputs.data, inputs.seed)
    references = torch.stack([pair[0] for pair in pairs])
    photos = as_photos(references)
    ends = [(Photo(pair[:1]), Photo(pair[-1:])) for pair in pairs]
    frames = [[torch.stack([*method.interpolate(start, end, FRAMES, {})])] for start, end in ends]
    carried = [[references[:0], references]]
    for pair, (start, end) in zip(pairs, ends, strict=True):
        carried.append([pair, torch.stack([method.transfer(photo, start, end, 1.0, {}) for photo in photos])])
    return [
        *strength_sections(method, inputs),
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
