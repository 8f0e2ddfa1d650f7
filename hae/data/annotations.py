"""Find the masks and label files that belong to a data set's images."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from PIL import Image

from hae.data.files import SIDECARS, Files, is_image_name, suffix
from hae.data.images import SUFFIXES, open_image
from hae.errors import HaeError
from hae.iterables import grouped
from hae.text import composed, some

_MASK_WORDS = r"masks?|seg|segs|segmentations?(?:class|object)?|gt|ground_?truth|labels?|annotations?|trimaps?|matte"
_FOLDER_WORDS = re.compile(rf"(?i)(?<![a-z])(?:(?P<mask>{_MASK_WORDS})|(?:jpeg)?images?|imgs?|photos?)(?![a-z])")
_MASK_ENDING = re.compile(rf"(?i)[-_. ](?:{_MASK_WORDS})(?:[-_]?\d+)?$")
_MASK_START = re.compile(rf"(?i)(?:{_MASK_WORDS})[-_. ]")

# So many colours cover this share of a mask, though its edges be soft or it is stored as a JPEG.
MASK_COLOURS = 8
MASK_SHARE = 0.75
SAMPLED_SIDE = 128


@dataclass(frozen=True)
class Annotation:
    """A file whose own name is `prefix`, its image's stem, and `ending`."""

    name: str
    prefix: str
    ending: str

    @property
    def is_mask(self) -> bool:
        return suffix(self.name) in SUFFIXES


@dataclass(frozen=True)
class _Name:
    """A parsed file name. An image and its annotations share a `key`. `marked` says that it is like an annotation's."""

    key: tuple[str, ...]
    marked: bool
    annotation: Annotation


@lru_cache(maxsize=1024)
def _parse_folder(folder: str) -> tuple[tuple[str, ...], bool]:
    """Its parts without words such as `images` and `masks`, and whether one of those says that it holds masks."""
    parts = (_FOLDER_WORDS.sub("", part).strip("-_. ") for part in folder.split("/"))
    return tuple(filter(None, parts)), any(word["mask"] for word in _FOLDER_WORDS.finditer(folder))


def _parse(name: str) -> _Name:
    folder, _, file = composed(name).rpartition("/")
    stem = file.rpartition(".")[0]
    if suffix(stem) in SUFFIXES and not is_image_name(name):  # As in rose.jpg.txt.
        stem = stem.rpartition(".")[0]
    start = _MASK_START.match(stem)
    prefix = start[0] if start else ""
    core = _MASK_ENDING.sub("", stem.removeprefix(prefix))
    folders, in_mask_folder = _parse_folder(folder)
    annotation = Annotation(name, prefix, file[len(prefix + core) :])
    return _Name((*folders, core), in_mask_folder or core != stem, annotation)


def _flat_share(files: Files, image: _Name) -> float:
    """The share of an image that its commonest few colours cover. 0 if it cannot be read."""
    name = image.annotation.name
    try:
        with files.open(name) as file, open_image(file, name) as whole:
            sample = whole.resize((SAMPLED_SIDE, SAMPLED_SIDE), Image.Resampling.NEAREST)
    except HaeError:
        return 0
    colours = (sample.convert("I") if sample.mode.startswith("I;16") else sample).getcolors(SAMPLED_SIDE**2) or []
    counts = sorted(count for count, _ in colours)
    return sum(counts[-MASK_COLOURS:]) / SAMPLED_SIDE**2


def _masks(files: Files, images: list[_Name]) -> list[_Name]:
    """Among images of one key. A name alone makes no mask: `face_mask.jpg` may be a photo."""
    if len(images) < 2:
        return []
    marked = [image for image in images if image.marked]
    if 0 < len(marked) < len(images):
        return [image for image in marked if _flat_share(files, image) >= MASK_SHARE]
    shares = {image: _flat_share(files, image) for image in images}
    has_photo = min(shares.values()) < MASK_SHARE  # As rose.jpg beside rose.png.
    return [image for image in images if has_photo and shares[image] == 1]


def _pairs(files: Files, names: list[_Name]) -> Iterator[tuple[str, Annotation]]:
    """Each photo among files of one key, with each of its annotations."""
    images = [name for name in names if name.annotation.is_mask]
    masks = _masks(files, images)
    annotations = masks + [name for name in names if not name.annotation.is_mask]
    for photo in images:
        if photo not in masks:
            yield from ((photo.annotation.name, name.annotation) for name in annotations)


def find_annotations(files: Files) -> dict[str, list[Annotation]]:
    """Each annotated image's annotations. They lie beside it, or in a folder such as `masks/` or `labels/`."""
    names = [_parse(name) for name in files.names if is_image_name(name) or suffix(name) in SIDECARS]
    by_key = grouped((name.key, name) for name in names)
    return grouped(pair for group in by_key.values() for pair in _pairs(files, group))


def find_masks(files: Files) -> list[str]:
    """The images that are masks of others, and so no photos."""
    names = map(_parse, filter(is_image_name, files.names))
    by_key = grouped((name.key, name) for name in names)
    return [mask.annotation.name for group in by_key.values() for mask in _masks(files, group)]


def masks_note(masks: list[str]) -> str:
    return f"images left out, as they are masks of others: {some(masks)}"
