"""The demo's data: a class is a character, and typeface, size and position vary within it."""

import random
import string
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

# Left out: characters that look like another one here once size and position vary, such as
# c and C, l and I, or Cyrillic and Latin A.
CHARACTERS = (
    string.ascii_uppercase
    + "abdefghijkmnqrtuy"
    + "123456789"
    + "ΓΔΘΛΞΠΣΦΨΩ"
    + "αβγδεζηθλμξπρστφχψως"
    + "БДЖИЙЛЦЧШЩЪЫЬЭЮЯЄЉЊЋЂЏ"
    + "ÆÐÞßæðþŁłŒœØħŊ"
    + "ÄÅÇÉÑÖÜŠŽäåçéñüğĞĘęő"
)
FACES = tuple(
    f"{family}{style}.ttf"
    for family, styles in {
        "DejaVuSans": ("", "-Bold", "-Oblique", "-BoldOblique"),
        "DejaVuSansMono": ("", "-Bold", "-Oblique", "-BoldOblique"),
        "DejaVuSerif": ("", "-Bold", "-Italic", "-BoldItalic"),
        "STIXGeneral": ("", "Bol", "Italic", "BolIta"),
    }.items()
    for style in styles
)
DRAWN_AT = 128


def class_name(character: str) -> str:
    """Such as `greek-small-alpha`: ASCII, and distinct on a file system that ignores case."""
    return unicodedata.name(character).replace("LETTER ", "").lower().replace(" ", "-")


@cache
def _font(face: str) -> ImageFont.FreeTypeFont:
    import matplotlib

    file = Path(matplotlib.get_data_path(), "fonts", "ttf", face)
    return ImageFont.truetype(file, DRAWN_AT, layout_engine=ImageFont.Layout.BASIC)


@cache
def _ink(character: str, face: str) -> Image.Image:
    canvas = Image.new("L", (3 * DRAWN_AT, 3 * DRAWN_AT))
    ImageDraw.Draw(canvas).text((DRAWN_AT, DRAWN_AT), character, 255, _font(face))
    return canvas.crop(canvas.getbbox())


def render_glyph(character: str, index: int, size: int) -> Image.Image:
    """The character's `index`th image: dark on white, filling 60 to 85% of the frame."""
    draw = random.Random(f"{character}{index}")
    ink = _ink(character, FACES[index % len(FACES)])
    side = round(max(ink.size) / draw.uniform(0.6, 0.85))
    left = round((side - ink.width) / 2 + draw.uniform(-0.05, 0.05) * side)
    top = round((side - ink.height) / 2 + draw.uniform(-0.05, 0.05) * side)
    canvas = Image.new("L", (side, side), 255)
    canvas.paste(0, (left, top), ink)
    return canvas.resize((size, size), Image.Resampling.LANCZOS).convert("RGB")


def glyph_ids(classes: int, per_class: int) -> list[str]:
    """Ids of the form `class/index`, for the first `classes` characters."""
    return [f"{class_name(c)}/{index:04}" for c in CHARACTERS[:classes] for index in range(per_class)]


def read_glyphs(classes: int, per_class: int, size: int) -> Iterator[tuple[str, Image.Image]]:
    images = (render_glyph(c, index, size) for c in CHARACTERS[:classes] for index in range(per_class))
    return zip(glyph_ids(classes, per_class), images, strict=True)
