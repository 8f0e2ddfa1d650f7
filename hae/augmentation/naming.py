"""Where each file of a data set goes in its augmented copy."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from hae.augmentation.manifest import MANIFEST
from hae.augmentation.originals import Originals
from hae.data.annotations import Annotation
from hae.data.names import FOLDERS, NO_LABELS
from hae.data.records import Record, part_named
from hae.text import composed, file_key, free_stem

PAGE = "comparison.html"
NUMBERS = "comparison.json"
# A file system allows 255, and numbers and a suffix are still to come.
LONGEST_NAME_BYTES = 215


def _safe(name: str) -> str:
    """The name as one step of a path, which is not hidden and does not lead up."""
    plain = re.sub(r"^\.|[\x00-\x1f\\]", "_", name).encode(errors="replace")
    return plain[:LONGEST_NAME_BYTES].decode(errors="ignore")


def _folders(name: str) -> tuple[str, ...]:
    return PurePosixPath(composed(name).lstrip("/")).parent.parts


class OutputNames:
    """Hands out paths that all differ, on a disk that ignores case and Unicode form too.

    A data set that its folders describe keeps them, but for those that only wrap it. Any other gets a folder for each
    part and class.
    """

    def __init__(self, originals: Originals) -> None:
        listing = originals.listing
        records = originals.records + originals.copied_only
        regrouped = listing.config.split == "none" or listing.config.layout not in ("auto", "none")
        self._keeps_folders = listing.layout in (FOLDERS, NO_LABELS) and (not regrouped or bool(originals.annotations))
        names = [record.name for record in records] + originals.annotation_names
        self._wrappers = len(PurePosixPath(posixpath.commonpath(["/".join(_folders(name)) for name in names])).parts)
        if any(record.label and len(_folders(record.name)) == self._wrappers for record in records):
            self._wrappers = max(self._wrappers - 1, 0)  # The folder of a lone class.
        self._part_folders = {
            record.part: folder
            for record in records
            for folder in _folders(record.name)
            if record.part and part_named(folder) == record.part and folder != record.label
        }
        self._paths: dict[tuple[str, ...], str] = {(): ""}
        self._taken_folders = {MANIFEST, PAGE, NUMBERS}
        self._taken_stems: set[str] = set()

    @staticmethod
    def _free(folder: str, name: str, taken: set[str]) -> str:
        free = free_stem(name, lambda candidate: file_key(posixpath.join(folder, candidate)) in taken)
        path = posixpath.join(folder, free)
        taken.add(file_key(path))
        return path

    def _folder(self, steps: Sequence[str]) -> str:
        steps = tuple(steps)
        if steps not in self._paths:
            self._paths[steps] = self._free(self._folder(steps[:-1]), _safe(steps[-1]), self._taken_folders)
        return self._paths[steps]

    def real(self, record: Record, suffix: str) -> str:
        """Suffixes do not set two images apart, as their outputs and annotations go by the stem."""
        if self._keeps_folders:
            steps = _folders(record.name)[self._wrappers :]
        else:
            part = self._part_folders.get(record.part, record.part) if record.part else None
            steps = tuple(step for step in (part, record.label) if step)
        return self._free(self._folder(steps), _safe(PurePosixPath(record.name).stem), self._taken_stems) + suffix

    def generated(self, reference: str, number: int) -> str:
        stem, suffix = posixpath.splitext(posixpath.basename(reference))
        return self._free(posixpath.dirname(reference), f"{stem}-{number:03}", self._taken_stems) + suffix

    def annotation(self, annotation: Annotation, image: str) -> str:
        """The annotation's path for the copy, or an output, that lies at `image`."""
        stem = PurePosixPath(image).stem
        if self._keeps_folders:
            folder = self._folder(_folders(annotation.name)[self._wrappers :])
        else:
            folder = posixpath.dirname(image)
        left_its_folder = not self._keeps_folders and annotation.ending == PurePosixPath(annotation.name).suffix
        marker = "_mask" if annotation.is_mask and left_its_folder and not annotation.prefix else ""
        return posixpath.join(folder, annotation.prefix + stem + marker + annotation.ending)
