"""Find the masks and label files that belong to a data set's images."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from hae.data.files import SIDECARS, Files, is_image_name, suffix
from hae.data.images import SUFFIXES, open_image
from hae.errors import HaeError
from hae.iterables import grouped
from hae.text import composed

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


def _parse(name: str) -> _Name:
    path = PurePosixPath(composed(name))
    stem = path.stem
    if suffix(stem) in SUFFIXES and not is_image_name(name):  # As in rose.jpg.txt.
        stem = stem.rpartition(".")[0]
    start = _MASK_START.match(stem)
    prefix = start[0] if start else ""
    core = _MASK_ENDING.sub("", stem.removeprefix(prefix))
    in_mask_folder = any(word["mask"] for word in _FOLDER_WORDS.finditer(str(path.parent)))
    folders = (_FOLDER_WORDS.sub("", folder).strip("-_. ") for folder in path.parent.parts)
    annotation = Annotation(name, prefix, path.name[len(prefix + core) :])
    return _Name((*filter(None, folders), core), in_mask_folder or core != stem, annotation)


def _flat_share(files: Files, name: str) -> float:
    """The share of an image that its commonest few colours cover. 0 if it cannot be read."""
    try:
        with files.open(name) as file, open_image(file, name) as image:
            sample = np.asarray(image.resize((SAMPLED_SIDE, SAMPLED_SIDE), Image.Resampling.NEAREST))
    except HaeError:
        return 0
    _, counts = np.unique(sample.reshape(SAMPLED_SIDE**2, -1), axis=0, return_counts=True)
    return float(np.sort(counts)[-MASK_COLOURS:].sum() / SAMPLED_SIDE**2)


def _pairs(files: Files, names: list[_Name]) -> Iterator[tuple[str, Annotation]]:
    """Among files of one key. A name alone makes no mask: `face_mask.jpg` may be a photo."""
    images = [name for name in names if name.annotation.is_mask]
    masks = []
    if len(images) > 1:
        shares = {image: _flat_share(files, image.annotation.name) for image in images}
        if any(image.marked for image in images) and not all(image.marked for image in images):
            masks = [image for image in images if image.marked and shares[image] >= MASK_SHARE]
        elif min(shares.values()) < MASK_SHARE:  # As rose.png beside rose.jpg.
            masks = [image for image in images if shares[image] == 1]
    annotations = masks + [name for name in names if not name.annotation.is_mask]
    for photo in images:
        if photo not in masks:
            yield from ((photo.annotation.name, name.annotation) for name in annotations)


def find_annotations(files: Files) -> dict[str, list[Annotation]]:
    """Each annotated image's annotations. They lie beside it, or in a folder such as `masks/` or `labels/`."""
    names = [_parse(name) for name in files.names if is_image_name(name) or suffix(name) in SIDECARS]
    by_key = grouped((name.key, name) for name in names)
    return grouped(pair for group in by_key.values() for pair in _pairs(files, group))
