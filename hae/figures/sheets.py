"""Rows of image strips, with their labels, as one picture."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from hae.data.images import to_pil

CELL = 128
INNER_GAP, GAP, TEXT = 2, 14, 15
LONGEST_LABEL = 28
INK, PAPER, FRAME = "#1c2329", "white", "#d5dbe0"


@cache
def _font() -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), TEXT)


def _short(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= LONGEST_LABEL else f"…{label[1 - LONGEST_LABEL :]}"


def sheet(
    rows: Sequence[Sequence[Tensor]], row_labels: Sequence[str], column_labels: Sequence[str], cell: int = CELL
) -> Image.Image:
    """`rows[r][c]` is a strip of uint8 images [n, 3, H, W], which may be empty. Each is drawn `cell` px wide."""
    side = max(strip.shape[-1] for row in rows for strip in row)
    font = _font()
    resampling = Image.Resampling.NEAREST if cell % side == 0 else Image.Resampling.LANCZOS
    row_labels = list(map(_short, row_labels))
    column_labels = list(map(_short, column_labels))
    lefts = [GAP + round(max(map(font.getlength, row_labels)))]
    for column, label in zip(zip(*rows, strict=True), column_labels, strict=True):
        lefts.append(lefts[-1] + GAP + max(max(map(len, column)) * (cell + INNER_GAP), round(font.getlength(label))))
    top = TEXT + GAP
    pitch = cell + 3 * INNER_GAP
    picture = Image.new("RGB", (lefts[-1], top + len(rows) * pitch), PAPER)
    pen = ImageDraw.Draw(picture)
    for left, label in zip(lefts, column_labels, strict=False):
        pen.text((left, top // 2), label, INK, font, anchor="lm")
    for place, (row, label) in enumerate(zip(rows, row_labels, strict=True)):
        y = top + place * pitch
        pen.text((0, y + cell // 2), label, INK, font, anchor="lm")
        for left, strip in zip(lefts, row, strict=False):
            for index, image in enumerate(to_pil(strip)):
                x = left + index * (cell + INNER_GAP)
                pen.rectangle((x - 1, y - 1, x + cell, y + cell), FRAME)
                picture.paste(image.resize((cell, cell), resampling), (x, y))
    return picture
