"""`hae augment`: a copy of a data set in which the rare classes are filled up with generated images."""

import random
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Literal

from PIL import Image

from hae.data.audit import Audit
from hae.data.images import Fit, decode_whole, save_png
from hae.data.names import FLAT
from hae.data.photos import whole_frame
from hae.data.records import Part, free_stem
from hae.data.sizes import Size
from hae.data.source_config import SourceConfig
from hae.data.sources import open_source
from hae.data.splits import class_of
from hae.errors import HaeError, require, require_at_least
from hae.figures.tables import csv_file
from hae.seeding import derive_seed

MOST_ADDED = 10_000
MANIFEST = "manifest.csv"
# A file system allows 255, and numbers and a suffix are still to come.
LONGEST_NAME_BYTES = 235

Generate = Callable[[list[Image.Image], int], Iterable[Image.Image]]
Read = Callable[[str], Image.Image]


@dataclass(frozen=True)
class Entry:
    """A row of the manifest. `source` is the data set's file that it is a copy of, or was generated from."""

    file: str
    label: str
    kind: Literal["real", "generated"]
    source: str


Made = Iterator[tuple[Entry, Image.Image]]


def _safe(name: str) -> str:
    """As one step of a path, which is not hidden and does not lead up."""
    plain = re.sub(r"^\.|[\x00-\x1f\\]", "_", name).encode(errors="replace")
    return plain[:LONGEST_NAME_BYTES].decode(errors="ignore")


def _new_folder(parent: Path, label: str) -> Path:
    """Two classes never share one, on a disk that ignores case either."""
    folder = parent / free_stem(_safe(label), lambda name: (parent / name).exists() or name == MANIFEST)
    folder.mkdir(parents=True)
    return folder


def _free_name(stem: str, taken: set[str]) -> str:
    """A PNG's name that differs from those taken, on a disk that ignores case too. It joins them."""
    name = free_stem(stem, lambda each: f"{each}.png".casefold() in taken) + ".png"
    taken.add(name.casefold())
    return name


def _save(root: Path, part: Part | None, label: str, made: Made) -> Iterator[Entry]:
    """Write a class's files into a folder of their own, and give their entries with paths from `root`."""
    folder = _new_folder(root / (part or ""), label or "unlabelled")
    for entry, image in made:
        # A photo's colour profile would be saved with it, and tell it from a generated image.
        save_png(image, folder / entry.file)
        yield replace(entry, file=(folder / entry.file).relative_to(root).as_posix())


class Filling:
    """Making one reads the data set and checks the request, before any network is loaded.

    Attributes:
        classes: For each class, its readable files as the data set names them, without the test images.
        added: For each class, how many images it lacks.
        problems: What the user should be told.
        usual_side: The median of the originals' shorter sides.
        entries: What has been written of `classes`.
        test_entries: The test images of an image split, which are only copied.
    """

    def __init__(
        self, dataset: Path, out: Path, count: int | None, opened: ExitStack, config: SourceConfig | None = None
    ) -> None:
        """The data set stays open as long as `opened` does. `count` is by default the largest class's."""
        self.dataset, self.out, config = dataset, out, config or SourceConfig()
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
        require(not out.exists() or not any(out.iterdir()), f"{out} is not empty: choose a new folder for --out")
        audit = Audit.of(self._listing)
        self.problems, self.usual_side = self._listing.notes + audit.file_problems(), statistics.median_low(audit.sides)
        self.classes: dict[str, list[str]] = defaultdict(list)
        self._parts: dict[str, Part | None] = {}
        for image_id in audit.ids:
            record = self._listing.records[image_id]
            self.classes[class_of(image_id)].append(record.name)
            self._parts[class_of(image_id)] = record.part

        self.count = max(map(len, self.classes.values())) if count is None else count
        require_at_least(1, **{"--count": self.count})
        self.added = {label: max(self.count - len(files), 0) for label, files in self.classes.items()}
        most = max(self.added.values())
        require(most, f"every class of {dataset} has {self.count} images or more: pass a higher --count")
        require(most <= MOST_ADDED, f"at most {MOST_ADDED} images can be added to a class, not {most}: lower --count")
        self.entries: list[Entry] = []
        self.test_entries: list[Entry] = []

    def write(
        self, side: int, generate: Generate, seed: int, fit: Fit = "crop", size: Size = "resolution"
    ) -> Iterator[str]:
        """Yield each class once it is made. Nothing appears in `out` until all are.

        `generate` makes so many images from a class's references, which it uses in turn. Images are squares of
        `side` px, unless a `size` asks for whole frames.
        """
        self.out.mkdir(parents=True, exist_ok=True)
        square = size == "resolution"

        def read(name: str) -> Image.Image:
            if square:
                return self._listing.image(name, side, fit)
            return whole_frame(self._listing.read(name, decode_whole), size)

        with TemporaryDirectory(prefix=".unfinished-", dir=self.out) as unfinished:
            root = Path(unfinished)
            for label in self.classes:
                self.entries += _save(root, self._parts[label], label, self._class(label, read, generate, seed, square))
                yield label
            tests = defaultdict(list)
            for record in self._listing.set_aside:
                tests[record.part, record.label or ""].append(record.name)
            for (part, label), names in tests.items():
                self.test_entries += _save(root, part, label, self._copies(label, sorted(names), read))
            header = [field.name for field in fields(Entry)]
            (root / MANIFEST).write_bytes(csv_file([header, *map(astuple, self.entries + self.test_entries)]))
            for made in list(root.iterdir()):
                made.rename(self.out / made.name)

    def _class(self, label: str, read: Read, generate: Generate, seed: int, together: bool) -> Made:
        """Unless `together`, each reference is read again and used alone: a class's photos may not fit in memory."""
        names, added = self.classes[label], self.added[label]
        sources = random.Random(derive_seed(seed, label)).sample(names, min(added, len(names)))
        wanted, references, stems, taken = set(sources), {}, {}, set[str]()
        for name in names:
            image, file = read(name), _free_name(_safe(PurePosixPath(name).stem), taken)
            stems[name] = file.removesuffix(".png")
            if together and name in wanted:
                references[name] = image
            yield Entry(file, label, "real", name), image
        if together:
            batches = [(sources, added)] if added else []
        else:
            batches = [([name], len(range(first, added, len(sources)))) for first, name in enumerate(sources)]
        for batch, count in batches:
            for index, image in enumerate(generate([references.get(name) or read(name) for name in batch], count)):
                turn, place = divmod(index, len(batch))
                yield (
                    Entry(_free_name(f"{stems[batch[place]]}-{turn:03}", taken), label, "generated", batch[place]),
                    image,
                )

    def _copies(self, label: str, names: list[str], read: Read) -> Made:
        taken = set[str]()
        for name in names:
            try:
                yield Entry(_free_name(_safe(PurePosixPath(name).stem), taken), label, "real", name), read(name)
            except HaeError as error:
                self.problems.append(f"skipped a test image: {error}")
