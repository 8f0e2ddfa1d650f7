"""Copy a data set's real files, and plan the images that are to be generated from them."""

import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from PIL import Image

from hae.augmentation.formats import kept_suffix
from hae.augmentation.generation import Task
from hae.augmentation.manifest import Entry, write_manifest
from hae.augmentation.naming import OutputNames
from hae.augmentation.originals import Originals
from hae.data.images import decode_whole, open_image, png
from hae.data.photos import whole_frame
from hae.data.records import Record
from hae.data.sizes import Size
from hae.data.source_config import Fit
from hae.errors import HaeError
from hae.seeding import derive_seed
from hae.writing import whole_file


class UnreadableError(HaeError):
    """As against a file that cannot be written."""


def _load(file: IO[bytes], title: str) -> Image.Image:
    with open_image(file, title) as image:
        return image.copy()


class DatasetCopy:
    """The copy in `root`. If `size` is "resolution", its images are squares of `resolution` px, made as `fit` says.

    Attributes:
        drawn_each: The drawings that a mixture adds to each class. All get as many, so that their look says nothing
            of the class: the share `drawn` of the fewest new images that a class gets.
        entries: The training images, real and new, once `copy_real` has named them.
        other_entries: The images that are only copied.
        problems: What the user should be told.
    """

    def __init__(
        self, originals: Originals, root: Path, size: Size, resolution: int, fit: Fit, drawn: float = 0.0
    ) -> None:
        self.originals = originals
        self.root = root
        self.size = size
        self.resolution = resolution
        self.fit = fit
        self.drawn_each = round(drawn * min(originals.added.values()))
        self.entries: list[Entry] = []
        self.other_entries: list[Entry] = []
        self.problems: list[str] = []
        if drawn and not self.drawn_each:
            self.problems.append("a class gets too few new images for a drawing, so none gets drawings: raise --count")
        self._names = OutputNames(originals)

    def copy_real(self, seed: int) -> Iterator[list[Task]]:
        """Write the real files and the manifest, and yield each class's open tasks. Files that are there are kept."""
        records = {record.name: record for record in self.originals.records}
        for label, names in self.originals.classes.items():
            real = [self._copy(records[name]) for name in names]
            self.entries += real
            yield [task for task in self._tasks(label, real, seed) if not all(map(Path.exists, task.outputs))]
        for record in self.originals.copied_only:
            try:
                self.other_entries.append(self._copy(record))
            except UnreadableError as error:
                self.problems.append(f"skipped a test image: {error}")
        write_manifest(self.root, self.entries, self.other_entries)

    def _converted(self, record: Record) -> tuple[Image.Image | None, str]:
        """The image to write as a PNG, or None if the file is copied as it is, and the copy's suffix."""
        listing = self.originals.listing
        if self.size == "resolution":
            return listing.image(record.name, self.resolution, self.fit), ".png"
        if self.size != "original":
            whole = listing.read(record.name, partial(decode_whole, levels=listing.config.range))
            return whole_frame(whole, self.size).convert("RGB"), ".png"
        if record.name not in self.originals.thumbnails:  # The audit has decoded the others.
            listing.read(record.name, _load)
        suffix = listing.read(record.name, partial(kept_suffix, record.name))
        return (None, suffix) if suffix else (listing.read(record.name, _load), ".png")

    def _copy_bytes(self, name: str, file: str) -> None:
        with whole_file(self.root / file) as draft, draft.open("wb") as target:
            self.originals.listing.read(name, lambda source, _: shutil.copyfileobj(source, target))

    def _copy(self, record: Record) -> Entry:
        try:
            image, suffix = self._converted(record)
        except HaeError as error:
            raise UnreadableError(error) from error
        entry = Entry(self._names.real(record, suffix), record.label or "", "real", record.name)
        if (self.root / entry.file).exists():
            return entry
        for annotation in self.originals.annotations.get(record.name, ()):
            self._copy_bytes(annotation.name, self._names.annotation(annotation, entry.file))
        if image is None:
            self._copy_bytes(record.name, entry.file)
            return entry
        with whole_file(self.root / entry.file) as draft:
            if self.size == "original":
                image.save(draft, "PNG", compress_level=1)
            else:  # A photo's colour profile would tell it from a generated image.
                draft.write_bytes(png(image))
        return entry

    def _tasks(self, label: str, real: list[Entry], seed: int) -> Iterator[Task]:
        """Each output has one reference, so that the manifest's `source` names all the pixels that it shows."""
        added = self.originals.added[label]
        references = random.Random(derive_seed(seed, label)).sample(real, min(added, len(real)))
        for place, reference in enumerate(references):
            count = len(range(place, added, len(references)))
            outputs = [self._names.generated(reference.file, number) for number in range(count)]
            drawn = len(range(place, self.drawn_each, len(references)))
            self.entries += [
                Entry(file, label, "generated", reference.source, number < drawn) for number, file in enumerate(outputs)
            ]
            annotations = {}
            for annotation in self.originals.annotations.get(reference.source, ()):
                copied = self.root / self._names.annotation(annotation, reference.file)
                annotations[copied] = [self.root / self._names.annotation(annotation, file) for file in outputs]
            yield Task(self.root / reference.file, [self.root / file for file in outputs], annotations, drawn)
