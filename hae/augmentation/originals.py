"""The data set that `hae augment` is given: its real images, their annotations, and how many each class lacks."""

import hashlib
import os
import posixpath
import random
import re
import statistics
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

from torch import Tensor

from hae.augmentation.label_files import Caption, cannot_carry, gives_places, read_label_file
from hae.augmentation.manifest import MANIFEST, generated_files
from hae.data.annotations import Annotation, find_annotations
from hae.data.audit import Audit
from hae.data.depth import LITTLE
from hae.data.files import SIDECARS, SPREADSHEETS, Directory, Files, Without, suffix
from hae.data.images import to_pixels
from hae.data.layouts import open_files, read_files, read_single_file
from hae.data.names import FLAT
from hae.data.rasters import raster_bands
from hae.data.records import Record
from hae.data.source_config import Fit, SourceConfig
from hae.data.sources import UNLABELLED, Listing
from hae.errors import HaeError, NeedsClasses, require, require_at_least
from hae.iterables import grouped
from hae.seeding import derive_seed

MOST_ADDED = 10_000
MOST_SAMPLED = 512
# How far above a folder its manifest may lie, as for `out/train/rose`.
MANIFEST_LEVELS = 2
LIST_OF_BOXES = re.compile(r"(?i)box|annot|landmark")


def _read(files: Files, name: str) -> bytes:
    with files.open(name) as file:
        return file.read()


def _earlier_outputs(path: Path, files: Files | None) -> tuple[set[str], set[str]]:
    """The manifests of earlier runs in the data set, and the images that they or one above it list as generated."""
    manifests = set()
    generated = set()
    for name in files.names if files else ():
        if files and posixpath.basename(name) == MANIFEST:
            listed = generated_files(_read(files, name), posixpath.dirname(name))
            if listed is not None:
                manifests.add(name)
                generated |= listed
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    for above in (folder, *folder.parents[:MANIFEST_LEVELS]):
        if os.access(above / MANIFEST, os.R_OK) and (files is None or path.is_dir()):
            listed = generated_files((above / MANIFEST).read_bytes(), above.as_posix())
            generated |= {posixpath.relpath(file, folder) for file in listed or ()}
    return manifests, generated


def _has_data_bands(file: IO[bytes], _title: str) -> bool:
    bands = raster_bands(file)
    return bands is not None and bands.data > 0


class Originals:
    """Making one reads the data set and checks the request, before any network is loaded.

    Attributes:
        classes: For each class, its readable files as the data set names them, without the test images. Images with
            no label form the class "" if there is no other.
        copied_only: The test images, and images with no label beside classes.
        annotations: The masks and label files of each image that has any.
        box_files: The label files that hold boxes.
        added: For each class, how many images it lacks.
        problems: What the user should be told.
        usual_side: The median of the images' shorter sides.
    """

    def __init__(
        self, path: Path, config: SourceConfig, opened: ExitStack, count: int | None, annotated: bool = True
    ) -> None:
        """The data set stays open as long as `opened` does. Unless `annotated`, masks and label files are left out."""
        self.path = path
        self.problems: list[str] = []
        self._files = open_files(path, opened)
        annotations = find_annotations(self._files) if self._files else {}
        manifests, generated = _earlier_outputs(path, self._files)
        annotation_names = {annotation.name for group in annotations.values() for annotation in group}
        self.listing = self._list(config, count, annotation_names | manifests, generated)

        audit = Audit.of(self.listing)
        self.problems += self.listing.notes + audit.file_problems()
        self.usual_side = statistics.median_low(audit.sides)
        self._depths = audit.depths
        self.records = [self.listing.records[image_id] for image_id in audit.ids]
        self.thumbnails = {record.name: small for record, small in zip(self.records, audit.thumbnails, strict=True)}
        filled = [record for record in self.records if record.label] or self.records
        self.classes = grouped((record.label or "", record.name) for record in filled)
        unlabelled = [record for record in self.records if (record.label or "") not in self.classes]
        if unlabelled:
            self.problems.append(f"{len(unlabelled)} images have no class, so nothing is made from them")
        self.copied_only = unlabelled + sorted(self.listing.set_aside, key=lambda record: record.name)

        names = {record.name for record in self.records + self.copied_only}
        self.annotations: dict[str, list[Annotation]] = {}
        self.box_files: list[str] = []
        if annotated and self._files:
            self.annotations = {name: group for name, group in annotations.items() if name in names}
            self._check_annotations(self._files, annotation_names)
        self._choose_counts(count)

    def _list(self, config: SourceConfig, count: int | None, hidden: set[str], generated: set[str]) -> Listing:
        """By class if the data has classes, and else with images that have no label."""
        present = generated.intersection(self._files.names) if self._files else generated

        def read(config: SourceConfig) -> Listing:
            if self._files is None:
                contents = read_single_file(self.path, config)
            else:
                contents = read_files(Without(self._files, hidden | generated), config)
            records = [
                record for record in contents.records if record.name not in hidden and record.name not in present
            ]
            return Listing(self.path, replace(contents, records=records), config)

        if present:
            self.problems.append(f"{len(present)} images that an earlier run generated are left out, and made anew")
        try:
            listing = read(replace(config, hold_out="classes"))
        except NeedsClasses:
            return read(replace(config, hold_out="auto"))
        if any((record.label or "").lower() in UNLABELLED for record in listing.records.values()):
            return read(replace(config, hold_out="auto"))
        folders = {posixpath.dirname(record.name) for record in listing.records.values()}
        if count and config.layout == "auto" and listing.layout == FLAT and len(folders) == 1 and any(folders):
            # With --count, a lone folder may well be one rare class.
            self.problems.append(
                f"{folders.pop()} is taken as one class: if its files' names give their classes, "
                "pass --data.layout first_underscore or last_underscore"
            )
            return read(replace(listing.config, layout="parent_folder"))
        return listing

    def _check_annotations(self, files: Files, paired: set[str]) -> None:
        """Refuses label files that cannot be moved: of one image, or of the whole set, as COCO's are."""
        for name in files.names:
            may_list_all = suffix(name) in (".json", *SPREADSHEETS) or (
                suffix(name) in SIDECARS and LIST_OF_BOXES.search(posixpath.basename(name))
            )
            if may_list_all and name not in paired and gives_places(name, _read(files, name)):
                raise cannot_carry(name)
        for name in self.annotation_names:
            if suffix(name) in SIDECARS and not isinstance(read_label_file(name, _read(files, name)), Caption):
                self.box_files.append(name)

    def _choose_counts(self, count: int | None) -> None:
        """By default every class is edited, or a classifier would learn that an edited look means a rare class."""
        self.largest = max(map(len, self.classes.values()))
        self.count = 2 * self.largest if count is None else count
        require_at_least(1, **{"--count": self.count})
        lacking = {label: max(self.count - len(names), 0) for label, names in self.classes.items()}
        most = max(lacking.values())
        require(most, f"every class of {self.path} has {self.count} images or more: pass a higher --count")
        require(
            count is None or most <= MOST_ADDED,
            f"at most {MOST_ADDED} images can be added to a class, not {most}: lower --count",
        )
        self.added = {label: min(missing, MOST_ADDED) for label, missing in lacking.items()}

    @property
    def annotation_names(self) -> list[str]:
        return sorted({annotation.name for group in self.annotations.values() for annotation in group})

    @property
    def placed_annotations(self) -> list[str]:
        """The box files and masks, which are true only if they move with the pixels."""
        return self.box_files + [name for name in self.annotation_names if suffix(name) not in SIDECARS]

    @property
    def rare(self) -> list[str]:
        """The classes that have at most half of `count` and of the largest. If there are none, all that are filled."""
        filled = [label for label, added in self.added.items() if added]
        return [label for label in filled if 2 * len(self.classes[label]) <= min(self.count, self.largest)] or filled

    @property
    def tests(self) -> list[Record]:
        return [record for record in self.listing.set_aside if record.label in self.classes]

    def require_apart(self, out: Path) -> None:
        """Refuse an --out that holds any of the data, or lies in it, through links too."""
        root = self.path if self.path.is_dir() else self.path.parent
        if isinstance(self._files, Directory):
            folders = self._files.folders
        else:
            names = [record.name for record in self.records + self.copied_only] if self._files is None else []
            folders = {(root / name).parent.resolve() for name in names} - {root.resolve()}
        out = out.resolve()
        data_folders = sorted({self.path.resolve(), *folders})
        for folder in data_folders:
            require(not out.is_relative_to(folder), f"--out must lie outside the data set, and {folder} is part of it")
        require(
            not any(folder.is_relative_to(out) for folder in data_folders),
            f"{out} is not empty, as it holds the data set: choose a new folder",
        )

    def require_resizable(self) -> None:
        """Refuse what 8-bit RGB copies at another size would lose."""
        cure = "only at the images' own size: pass --size original"
        for name in self.placed_annotations[:1]:
            raise HaeError(f"masks and boxes, such as {name}, are carried {cure}, or --no-annotations")
        for record in self.records:
            require(not self.listing.read(record.name, _has_data_bands), f"the bands of {record.name} are kept {cure}")
        used = max((depth.used for depth in self._depths), default=1)
        require(
            used >= LITTLE or self.listing.config.range,
            f"images of over 8 bits use at most {used:.0%} of their range, so their copies would be nearly flat: "
            "pass --size original, or their black and white, as in --data.range '[0, 4095]'",
        )

    def digest(self) -> str:
        """Of all that the copy is made from: test images and annotations too."""
        digest = hashlib.sha256(repr((self.listing.config, self.count, self.records, self.copied_only)).encode())
        for name in [record.name for record in self.records + self.copied_only] + self.annotation_names:
            try:
                content = self.listing.read(name, lambda file, _: file.read())
            except HaeError:
                content = b""
            digest.update(os.fsencode(name) + hashlib.sha256(content).digest())
        return digest.hexdigest()

    def sample(self, seed: int) -> list[str]:
        """Training images, by which a model that has had no training can tell what edits suit the data."""
        names = [name for names in self.classes.values() for name in names]
        return random.Random(derive_seed(seed, "sample")).sample(names, min(len(names), MOST_SAMPLED))

    def squares(self, names: list[str], side: int, fit: Fit) -> Tensor:
        """uint8 [N, 3, side, side]."""
        return to_pixels(self.listing.image(name, side, fit) for name in names)
