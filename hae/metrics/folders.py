"""Any method's outputs and the real images, read from folders or zips by class and by reference."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

from torch import Tensor

from hae.data.dataset import DataConfig
from hae.data.images import open_image, to_pixels
from hae.data.names import stem_of
from hae.data.sources import open_source
from hae.data.splits import class_of
from hae.errors import NeedsClasses
from hae.iterables import grouped


class ImageFolder:
    """Any layout, with its parts pooled. `classes` maps names to files. No file is skipped, as scores would shift."""

    def __init__(self, path: Path, opened: ExitStack, config: DataConfig, known: Collection[str] = ()) -> None:
        """A flat name's class is the longest of `known` that starts it."""
        self.path = path
        self.fit = config.fit
        pooled = replace(config, split="none", hold_out="classes")
        try:
            self._listing = opened.enter_context(open_source(path, pooled, known))
        except NeedsClasses:
            self._listing = opened.enter_context(open_source(path, replace(pooled, hold_out="auto"), known))
            if any(record.label for record in self._listing.records.values()):
                raise
        self.notes = [f"{path}: {note}" for note in self._listing.notes]
        classes = grouped((class_of(image_id), record.name) for image_id, record in self._listing.records.items())
        self.classes = {name: sorted(files) for name, files in sorted(classes.items())}

    def pool(self, name: str) -> None:
        """Make all images one class."""
        self.classes = {name: sorted(file for files in self.classes.values() for file in files)}

    def sizes(self) -> list[tuple[int, int]]:
        """The width and height of each image."""

        def measure(file: IO[bytes], title: str) -> tuple[int, int]:
            with open_image(file, title) as image:
                return image.size

        return [self._listing.read(name, measure) for names in self.classes.values() for name in names]

    def read(self, names: Sequence[str], size: int) -> Tensor:
        """uint8 [N, 3, size, size]."""
        return to_pixels(self._listing.image(name, size, self.fit) for name in names)

    def by_reference(self, name: str) -> dict[str, list[str]]:
        """A class's files under their references' stems. A file not named `<reference>-<number>` stands alone."""
        matches = {file: re.fullmatch(r"(.+)-\d+", stem) for file, stem in self.stems(name).items()}
        return grouped((match[1] if match else f"/{file}", file) for file, match in matches.items())

    def stems(self, name: str) -> dict[str, str]:
        """Each of a class's files, with its stem."""
        return {file: stem_of(file) for file in self.classes[name]}
