"""Any method's outputs and the real images, read from folders or zips by class and by reference."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

import torch
from PIL import Image
from torch import Tensor

from hae.data.images import FORMATS, decode_image, to_pixels
from hae.data.sources import open_source
from hae.errors import HaeError, require


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", PurePosixPath(name).stem)


class ImageFolder:
    """One folder for each class, or flat files named `<class>_<anything>`. `classes` maps names to files."""

    def __init__(self, path: Path, known: Collection[str] = ()) -> None:
        """A flat name's class is the longest of `known` that starts it, or else what precedes its first underscore."""
        self.path = path
        with open_source(path) as (names, _):
            require(names, f"no images in {path}")
        parents = {name: PurePosixPath(unicodedata.normalize("NFC", name)).parent for name in sorted(names)}
        flat = len(set(parents.values())) == 1
        require(
            flat or len({(parent.parent, bool(parent.name)) for parent in parents.values()}) == 1,
            f"{path} must hold one folder for each class, side by side, or only files named <class>_<number>",
        )
        classes = defaultdict(list)
        for name, parent in parents.items():
            stem = _stem(name)
            require(
                not flat or "_" in stem,
                f"cannot tell the class of {name} in {path}: use one folder for each of two or more classes, "
                "or names such as <class>_<number>",
            )
            starts = [stem[: mark.start()] for mark in re.finditer("_", stem)]
            classes[max(set(starts) & set(known), key=len, default=starts[0]) if flat else parent.name].append(name)
        self.classes = dict(sorted(classes.items()))

    def side(self) -> int:
        """The shorter side of its first image."""
        name = next(iter(self.classes.values()))[0]
        with open_source(self.path) as (_, open_file), open_file(name) as file:
            try:
                return min(Image.open(file, formats=FORMATS).size)
            except (OSError, Image.DecompressionBombError) as error:
                raise HaeError(f"cannot read the image {name} in {self.path}") from error

    def read(self, names: Sequence[str], size: int) -> Tensor:
        """uint8 [N, 3, size, size]."""
        images = []
        with open_source(self.path) as (_, open_file):
            for name in names:
                with open_file(name) as file:
                    images.append(decode_image(file, size, f"{name} in {self.path}"))
        return to_pixels(images) if images else torch.empty(0, 3, size, size, dtype=torch.uint8)

    def by_reference(self, name: str) -> dict[str, list[str]] | None:
        """A class's files under their references' stems, if they are named `<reference>-<number>`, in twos or more."""
        groups = defaultdict(list)
        for file in self.classes[name]:
            if not (match := re.fullmatch(r"(.+)-\d+", _stem(file))):
                return None
            groups[match[1]].append(file)
        return groups if min(map(len, groups.values())) > 1 else None

    def stems(self, name: str) -> dict[str, str]:
        """Each of a class's files, with its stem."""
        return {file: _stem(file) for file in self.classes[name]}
