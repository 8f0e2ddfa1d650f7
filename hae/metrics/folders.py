"""Any method's outputs and the real images, read from folders or zips by class and by reference."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from PIL import Image
from torch import Tensor

from hae.data.images import FORMATS, decode_image, to_pixels
from hae.data.sources import open_source
from hae.errors import HaeError, require


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", PurePosixPath(name).stem)


class ImageFolder:
    """One folder for each class, or flat files named `<class>_<anything>`. `classes` maps names to files."""

    def __init__(self, path: Path, opened: ExitStack, known: Collection[str] = ()) -> None:
        """A flat name's class is the longest of `known` that starts it, or else what precedes its first underscore."""
        self.path = path
        names, self._open = opened.enter_context(open_source(path))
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
        with self._open(name) as file:
            try:
                return min(Image.open(file, formats=FORMATS).size)
            except (OSError, Image.DecompressionBombError) as error:
                raise HaeError(f"cannot read the image {name} in {self.path}") from error

    def read(self, names: Sequence[str], size: int) -> Tensor:
        """uint8 [N, 3, size, size]."""
        images = []
        for name in names:
            with self._open(name) as file:
                images.append(decode_image(file, size, f"{name} in {self.path}"))
        return to_pixels(images)

    def by_reference(self, name: str) -> dict[str, list[str]]:
        """A class's files under their references' stems. A file not named `<reference>-<number>` stands alone."""
        groups = defaultdict(list)
        for file, stem in self.stems(name).items():
            groups[match[1] if (match := re.fullmatch(r"(.+)-\d+", stem)) else f"/{file}"].append(file)
        return dict(groups)

    def stems(self, name: str) -> dict[str, str]:
        """Each of a class's files, with its stem."""
        return {file: _stem(file) for file in self.classes[name]}
