"""A contact sheet: a row of images for each class, in a panel for each role."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from PIL import Image

from hae.data.dataset import DataConfig
from hae.data.images import to_pixels
from hae.data.sources import Listing
from hae.data.splits import BY_IMAGE, Role, class_of
from hae.figures.sheets import GAP, PAPER, sheet
from hae.iterables import grouped
from hae.text import printable

ROWS, IMAGES_SHOWN, CELL = 20, 6, 64


def _spread(items: list[str], most: int) -> list[str]:
    count = min(most, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def _panels(
    listing: Listing, ids: Sequence[str], roles: Mapping[str, Role], config: DataConfig
) -> Iterator[Image.Image]:
    files = grouped((class_of(image_id), listing.records[image_id].name) for image_id in ids)
    for role in (*get_args(Role), None):
        classes = [name for name in files if roles.get(name) == role]
        most = ROWS * (2 if role in ("seen", BY_IMAGE, None) else 1)
        rare = [name for name in classes if len(files[name]) < config.rare_below]
        common = [name for name in classes if len(files[name]) >= config.rare_below]
        shown = _spread(rare, max(most // 2, most - len(common)))
        shown += _spread(common, most - len(shown))
        title = f"{role or 'all'}: {len(shown)} of {len(classes)} classes"
        for first in range(0, len(shown), ROWS):
            names = shown[first : first + ROWS]
            strips = ((listing.image(f, CELL, config.fit) for f in _spread(files[n], IMAGES_SHOWN)) for n in names)
            labels = [f"{printable(name) or 'no label'} ({len(files[name])})" for name in names]
            yield sheet([[to_pixels(strip)] for strip in strips], labels, ["continued" if first else title], CELL)


def contact_sheet(listing: Listing, ids: Sequence[str], roles: Mapping[str, Role], config: DataConfig) -> Image.Image:
    """Of the readable `ids`. Rare classes lead, and of too many classes or images it shows an even spread."""
    panels = list(_panels(listing, ids, roles, config))
    width = sum(panel.width + GAP for panel in panels)
    height = max(panel.height for panel in panels)
    picture = Image.new("RGB", (width + GAP, height + 2 * GAP), PAPER)
    left = GAP
    for panel in panels:
        picture.paste(panel, (left, GAP))
        left += panel.width + GAP
    return picture
