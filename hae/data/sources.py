"""A user's data set in any layout, as images with stable ids of the form `class/file`, or `/file` with no label."""

import hashlib
import math
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar

from PIL import Image

from hae.data.annotations import find_masks, masks_note
from hae.data.files import Files, Without
from hae.data.images import decode_image
from hae.data.layouts import open_files, read_files, read_single_file
from hae.data.parts import divide
from hae.data.records import Contents, Record
from hae.data.source_config import Fit, SourceConfig
from hae.errors import HaeError, require
from hae.text import composed, some

Result = TypeVar("Result")


UNLABELLED = ("unlabelled", "unlabeled")


def _by_id(records: Sequence[Record]) -> dict[str, Record]:
    """Files of one name and class, from different folders, get a number each."""
    by_id: dict[str, Record] = {}
    repeats: dict[str, int] = {}
    for record in sorted(records, key=lambda record: record.name):
        file = PurePosixPath(composed(record.name))
        # A name on disk need not be text, and an id must be.
        plain = image_id = f"{record.label or ''}/{file.name}".encode(errors="backslashreplace").decode()
        while image_id in by_id:
            repeats[plain] = repeats.get(plain, 1) + 1
            image_id = f"{plain.removesuffix(file.suffix)}({repeats[plain]}){file.suffix}"
        by_id[image_id] = record
    return dict(sorted(by_id.items()))


class Listing:
    """What a source holds. No image is opened until it is asked for.

    Attributes:
        records: By id, in order. The test images of an image split are not among them, but in `set_aside`.
        held: The classes that the data itself holds out, with their roles.
        skipped: For each id that `each` could not read, the reason, which names the file.
    """

    def __init__(self, path: Path, contents: Contents, config: SourceConfig) -> None:
        if config.uses_unlabelled:
            records = [replace(r, label=None) if (r.label or "").lower() in UNLABELLED else r for r in contents.records]
            contents = replace(contents, records=records)
        split = divide(path, contents, config)
        require(split.used, f"no images with a class in {path}")
        self.path = path
        self.config = config
        self.layout = contents.layout
        self.records = _by_id(split.used)
        self.set_aside = split.set_aside
        self.held = split.held
        self.notes = contents.notes + split.notes
        self._open = contents.open
        self.skipped: dict[str, str] = {}

    def read(self, name: str, reader: Callable[[IO[bytes], str], Result]) -> Result:
        """What `reader` makes of a record's file. It is also given what to call the file in a message."""
        with self._open(name) as file:
            return reader(file, f"{name} in {self.path}")

    def image(self, name: str, size: int, fit: Fit = "crop") -> Image.Image:
        return self.read(name, lambda file, title: decode_image(file, size, title, fit, self.config.range))

    def each(self, read: Callable[[str], Result]) -> Iterator[tuple[str, Result]]:
        """Apply `read` to each record's name, and skip the files that it refuses, until they are too many."""
        allowed = min(math.ceil(self.config.skip_share * len(self.records)), len(self.records) - 1)
        for image_id, record in self.records.items():
            try:
                result = read(record.name)
            except HaeError as error:
                self.skipped[image_id] = str(error)
                require(
                    len(self.skipped) <= allowed,
                    f"more than {allowed} of the {len(self.records)} images are unreadable (data.skip_share): "
                    f"{some(self.skipped)}. The last: {error}",
                )
            else:
                yield image_id, result

    def digest(self) -> str:
        """A hash of the ids and the files' bytes: the same for a folder and for its archive, wherever they lie."""

        def hashed(file: IO[bytes], _: str) -> bytes:
            return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]

        digest = hashlib.sha256()
        for image_id, content in self.each(lambda name: self.read(name, hashed)):
            digest.update(os.fsencode(image_id) + content)
        return digest.hexdigest()


def _photos_in(files: Files, config: SourceConfig, known: Collection[str] | None) -> Contents:
    """The contents without masks. One that a label file lists has a class, and stays."""
    masks = find_masks(files)
    contents = read_files(Without(files, set(masks)), config, known)
    listed = {record.name for record in contents.records}
    left_out = [mask for mask in masks if mask not in listed]
    return replace(contents, notes=[*contents.notes, masks_note(left_out)]) if left_out else contents


@contextmanager
def open_source(
    source: Path, config: SourceConfig | None = None, known: Collection[str] | None = None
) -> Iterator[Listing]:
    """List a source, which stays open inside the block. `known` names the classes to expect in flat file names."""
    config = config or SourceConfig()
    with ExitStack() as opened:
        files = open_files(source, opened)
        contents = read_single_file(source, config) if files is None else _photos_in(files, config, known)
        yield Listing(source, contents, config)
