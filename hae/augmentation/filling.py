"""`hae augment`: a copy of a data set in which the rare classes are filled up with generated images."""

import random
import re
import shutil
import statistics
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal

import torch
from PIL import Image
from torch import Tensor

from hae.augmentation.formats import kept_suffix
from hae.augmentation.generation import Task
from hae.augmentation.staging import require_unused
from hae.data.audit import Audit
from hae.data.images import Fit, decode_whole, open_image, save_png, to_pixels
from hae.data.names import FLAT
from hae.data.photos import whole_frame
from hae.data.sizes import Size
from hae.data.source_config import SourceConfig
from hae.data.sources import open_source
from hae.data.splits import class_of
from hae.errors import HaeError, require, require_at_least
from hae.figures.tables import csv_file
from hae.iterables import grouped
from hae.seeding import derive_seed
from hae.text import free_stem
from hae.writing import whole_file, write_whole

MOST_ADDED = 10_000
MANIFEST = "manifest.csv"
# A file system allows 255, and numbers and a suffix are still to come.
LONGEST_NAME_BYTES = 235
MOST_GUIDES, LEAST_TO_SPARE = 512, 10


@dataclass(frozen=True)
class Entry:
    """A row of the manifest. `source` is the data set's file that it is a copy of, or was generated from."""

    file: str
    label: str
    kind: Literal["real", "generated"]
    source: str


def weights(entries: list[Entry]) -> list[float]:
    """Sampling weights that sum to 1 in each class, of which its real images have half if it has others."""
    counts = Counter((entry.label, entry.kind) for entry in entries)
    kinds = Counter(label for label, _ in counts)
    return [1 / (kinds[entry.label] * counts[entry.label, entry.kind]) for entry in entries]


@dataclass(frozen=True)
class Form:
    """How the images are written: as squares of `side` px if the size is "resolution", and else as whole frames."""

    size: Size
    side: int
    fit: Fit


def _safe(name: str) -> str:
    """As one step of a path, which is not hidden and does not lead up."""
    plain = re.sub(r"^\.|[\x00-\x1f\\]", "_", name).encode(errors="replace")
    return plain[:LONGEST_NAME_BYTES].decode(errors="ignore")


class UnreadableError(HaeError):
    """As against a file that cannot be written."""


def _loaded(file: IO[bytes], title: str) -> Image.Image:
    with open_image(file, title) as image:
        return image.copy()


class Filling:
    """Making one reads the data set and checks the request, before any network is loaded.

    Attributes:
        classes: For each class, its readable files as the data set names them, without the test images.
        added: For each class, how many images it lacks.
        problems: What the user should be told.
        usual_side: The median of the originals' shorter sides.
        entries: The files of `classes` and the new ones, once `copy_real` has named them.
        test_entries: The test images of an image split, which are only copied.
    """

    def __init__(
        self, dataset: Path, out: Path, count: int | None, opened: ExitStack, config: SourceConfig | None = None
    ) -> None:
        """The data set stays open as long as `opened` does. `count` is by default twice the largest class's."""
        config = config or SourceConfig()
        self._listing = opened.enter_context(open_source(dataset, config))
        folders = {record.name.rpartition("/")[0] for record in self._listing.records.values()}
        if count and config.layout == "auto" and self._listing.layout == FLAT and len(folders) == 1 and any(folders):
            # With --count, a lone folder may well be one rare class.
            self._listing = opened.enter_context(open_source(dataset, replace(config, layout="parent_folder")))
            self._listing.notes.append(
                f"{folders.pop()} is taken as one class: if its files' names give their classes, "
                "pass --data.layout first_underscore or last_underscore"
            )
        require(not out.resolve().is_relative_to(dataset.resolve()), f"--out must lie outside the data set {dataset}")
        require_unused(out)
        audit = Audit.of(self._listing)
        self.problems, self.usual_side = self._listing.notes + audit.file_problems(), statistics.median_low(audit.sides)
        records = [(class_of(image_id), self._listing.records[image_id]) for image_id in audit.ids]
        self.classes = grouped((label, record.name) for label, record in records)
        self._parts = {label: record.part for label, record in records}

        self.largest = max(map(len, self.classes.values()))
        self.count = 2 * self.largest if count is None else count
        require_at_least(1, **{"--count": self.count})
        self.added = {label: max(self.count - len(files), 0) for label, files in self.classes.items()}
        if count is None:
            self.added = {label: min(added, MOST_ADDED) for label, added in self.added.items()}
        most = max(self.added.values())
        require(most, f"every class of {dataset} has {self.count} images or more: pass a higher --count")
        require(most <= MOST_ADDED, f"at most {MOST_ADDED} images can be added to a class, not {most}: lower --count")
        self.entries: list[Entry] = []
        self.test_entries: list[Entry] = []
        self.levels, self.test_labels = config.range, {record.label for record in self._listing.set_aside}
        self._taken = {MANIFEST, "comparison.html", "comparison.json"}

    @property
    def rare(self) -> list[str]:
        """The classes that have at most half of `count` and of the largest. If there are none, all that are filled."""
        filled = [label for label, added in self.added.items() if added]
        return [label for label in filled if 2 * len(self.classes[label]) <= min(self.count, self.largest)] or filled

    def digest(self) -> str:
        return f"{self._listing.digest()} {self._listing.config} {self._listing.set_aside} {self.count}"

    def guides(self, seed: int) -> list[str]:
        """Files that a model may learn layouts from. Half of each large class, so that the rest can be test images."""
        draw = random.Random(derive_seed(seed, "guides"))
        spared = [names for names in self.classes.values() if len(names) >= LEAST_TO_SPARE]
        found = [name for names in spared for name in draw.sample(names, len(names) // 2)]
        return draw.sample(found, min(len(found), MOST_GUIDES))

    def testable(self, guides: Collection[str]) -> dict[str, list[str]]:
        return {label: [name for name in names if name not in guides] for label, names in self.classes.items()}

    def squares(self, names: list[str], side: int, fit: Fit) -> Tensor:
        """uint8 [N, 3, side, side]."""
        if not names:
            return torch.zeros(0, 3, side, side, dtype=torch.uint8)
        return to_pixels(self._listing.image(name, side, fit) for name in names)

    def copy_real(self, root: Path, form: Form, seed: int) -> Iterator[list[Task]]:
        """Write the real files and the manifest, and yield each class's tasks. Files that are there are kept."""
        for label, names in self.classes.items():
            folder = self._free(self._parts[label], _safe(label or "unlabelled"))
            real = {name: self._copy(root, folder, label, name, form) for name in names}
            self.entries += real.values()
            yield [
                task for task in self._tasks(root, label, real, form, seed) if not all(map(Path.exists, task.outputs))
            ]
        tests = grouped(((record.part, record.label or ""), record.name) for record in self._listing.set_aside)
        for (part, label), names in tests.items():
            folder = self._free(part, _safe(label or "unlabelled"))
            for name in sorted(names):
                try:
                    self.test_entries.append(self._copy(root, folder, label, name, form))
                except UnreadableError as error:
                    self.problems.append(f"skipped a test image: {error}")
        header = [*(field.name for field in fields(Entry)), "weight"]
        rows = [(*astuple(entry), weight) for entry, weight in zip(self.entries, weights(self.entries), strict=True)]
        rows += [(*astuple(entry), 0) for entry in self.test_entries]
        write_whole(root / MANIFEST, csv_file([header, *rows]))

    def _free(self, folder: str | None, stem: str, suffix: str = "") -> str:
        """A path that differs from all before it, on a disk that ignores case too. Suffixes do not set two apart."""
        prefix = f"{folder}/" if folder else ""
        path = prefix + free_stem(stem, lambda each: (prefix + each).casefold() in self._taken)
        self._taken.add(path.casefold())
        return path + suffix

    def _copy(self, root: Path, folder: str, label: str, name: str, form: Form) -> Entry:
        read, image = partial(self._listing.read, name), None
        try:
            suffix = read(partial(kept_suffix, name)) if form.size == "original" else None
            if form.size == "resolution":
                image = self._listing.image(name, form.side, form.fit)
            elif form.size != "original":
                image = whole_frame(read(partial(decode_whole, levels=self.levels)), form.size).convert("RGB")
            elif not suffix:
                image = read(_loaded)
        except HaeError as error:
            raise UnreadableError(error) from error
        file = self._free(folder, _safe(PurePosixPath(name).stem), suffix or ".png")
        if not (root / file).exists():
            with whole_file(root / file) as draft, draft.open("wb") as target:
                if image is None:
                    read(lambda source, _: shutil.copyfileobj(source, target))
                elif form.size == "original":
                    image.save(target, "PNG", compress_level=1)
                else:  # A photo's colour profile would tell it from a generated image.
                    save_png(image, target)
        return Entry(file, label, "real", name)

    def _tasks(self, root: Path, label: str, real: dict[str, Entry], form: Form, seed: int) -> Iterator[Task]:
        """Squares are used together. Whole frames are used one at a time: a class's photos may not fit in memory."""
        added = self.added[label]
        sources = random.Random(derive_seed(seed, label)).sample(list(real), min(added, len(real)))
        if form.size == "resolution":
            batches = [(sources, added)] if added else []
        else:
            batches = [([name], len(range(first, added, len(sources)))) for first, name in enumerate(sources)]
        for batch, count in batches:
            for index in range(count):
                turn, place = divmod(index, len(batch))
                own = PurePosixPath(real[batch[place]].file)
                file = self._free(str(own.parent), f"{own.stem}-{turn:03}", own.suffix)
                self.entries.append(Entry(file, label, "generated", batch[place]))
            yield Task([root / real[name].file for name in batch], [root / each.file for each in self.entries[-count:]])
