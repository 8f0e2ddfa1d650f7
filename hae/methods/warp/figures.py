"""Figures of the `warp` method. References are uint8 [N, 3, H, W]."""

from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from hae.figures.sheets import sheet
from hae.methods.warp.method import Warper
from hae.seeding import stream

STRENGTHS, FRAMES = (0.4, 0.7, 1.0), 9


def by_strength(warper: Warper, references: Tensor, names: Sequence[str], seed: int) -> Image.Image:
    rows = [
        [one, *(warper.generate(one, 4, strength, stream(seed, "figure", name)) for strength in STRENGTHS)]
        for one, name in zip(references.split(1), names, strict=True)
    ]
    return sheet(rows, names, ["Reference", *(f"Strength {strength:g}" for strength in STRENGTHS)])


def interpolations(warper: Warper, pairs: Sequence[Tensor], names: Sequence[str]) -> Image.Image:
    """Each pair is two images of one class."""
    return sheet([[warper.interpolate(ends, FRAMES)] for ends in pairs], names, ["Between two classmates"])


def transfers(warper: Warper, pairs: Sequence[Tensor], references: Tensor, names: Sequence[str]) -> Image.Image:
    """The edit between each pair's two images, carried to every reference."""
    rows = [[ends, warper.transfer(references, ends)] for ends in pairs]
    return sheet([[references[:0], references], *rows], ["Before", *names], ["From, to", "The same edit"])
