"""`hae augment`: a copy of a data set in which the rare classes are filled up with generated images."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, dataclass, fields
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Literal

from PIL import Image

from hae.data.images import FORMATS, decode_image
from hae.data.sources import by_id, open_source
from hae.errors import require, require_at_least
from hae.seeding import derive_seed
from hae.tables import csv_file

MOST_ADDED = 10_000

Generate = Callable[[list[Image.Image], int], list[Image.Image]]


@dataclass(frozen=True)
class Entry:
    """A row of the manifest. `source` is the data set's file that it is a copy of, or was generated from."""

    file: str
    label: str
    kind: Literal["real", "generated"]
    source: str


def _free_name(stem: str, taken: set[str]) -> str:
    """A PNG's name that differs from those taken, on a disk that ignores case too. It joins them."""
    name, repeat = f"{stem}.png", 1
    while name.casefold() in taken:
        repeat += 1
        name = f"{stem}({repeat}).png"
    taken.add(name.casefold())
    return name


class Filling:
    """Making one lists the data set and checks the request, before any network is loaded.

    Attributes:
        classes: For each class, its files as the data set names them.
        added: For each class, how many images it lacks.
        entries: What has been written.
    """

    def __init__(self, dataset: Path, out: Path, count: int | None, opened: ExitStack) -> None:
        """The data set stays open as long as `opened` does. `count` is by default the largest class's."""
        self.dataset, self.out = dataset, out
        names, self._open = opened.enter_context(open_source(dataset))
        require(not out.resolve().is_relative_to(dataset.resolve()), f"--out must lie outside the data set {dataset}")
        require(not out.exists() or not any(out.iterdir()), f"{out} is not empty: choose a new folder for --out")
        self.classes: dict[str, list[str]] = defaultdict(list)
        for image_id, name in by_id(dataset, names).items():
            label = image_id.partition("/")[0]
            require(label, f"{name} in {dataset} is not inside a class folder")
            self.classes[label].append(name)

        self.count = max(map(len, self.classes.values())) if count is None else count
        require_at_least(1, **{"--count": self.count})
        self.added = {label: max(self.count - len(files), 0) for label, files in self.classes.items()}
        most = max(self.added.values())
        require(most, f"every class of {dataset} has {self.count} images or more: pass a higher --count")
        require(most <= MOST_ADDED, f"at most {MOST_ADDED} images can be added to a class, not {most}: lower --count")
        self.entries: list[Entry] = []
        self._sides: list[int] = []

    @property
    def usual_side(self) -> int:
        """The median of the shorter sides of the originals that have been read."""
        return statistics.median_low(self._sides)

    def write(self, size: int, generate: Generate, seed: int) -> Iterator[str]:
        """Yield each class once it is made. Nothing appears in `out` until all are.

        `generate` makes so many images from a class's references, which it uses in turn.
        """
        self.out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".unfinished-", dir=self.out) as unfinished:
            folder = Path(unfinished)
            for label in self.classes:
                (folder / label).mkdir()
                for entry, image in self._class(label, size, generate, seed):
                    # A photo's colour profile would be saved with it, and tell it from a generated image.
                    image.save(folder / entry.file, icc_profile=None)
                    self.entries.append(entry)
                yield label
            header = [field.name for field in fields(Entry)]
            (folder / "manifest.csv").write_bytes(csv_file([header, *map(astuple, self.entries)]))
            for made in list(folder.iterdir()):
                made.rename(self.out / made.name)

    def _class(self, label: str, size: int, generate: Generate, seed: int) -> Iterator[tuple[Entry, Image.Image]]:
        names, added = self.classes[label], self.added[label]
        sources = random.Random(derive_seed(seed, label)).sample(names, min(added, len(names)))
        wanted, references, stems, taken = set(sources), {}, {}, set[str]()
        for name in names:
            image, file = self._read(name, size), _free_name(PurePosixPath(name).stem, taken)
            stems[name] = file.removesuffix(".png")
            if name in wanted:
                references[name] = image
            yield Entry(f"{label}/{file}", label, "real", name), image
        for index, image in enumerate(generate([references[name] for name in sources], added) if added else ()):
            turn, place = divmod(index, len(sources))
            file = _free_name(f"{stems[sources[place]]}-{turn:03}", taken)
            yield Entry(f"{label}/{file}", label, "generated", sources[place]), image

    def _read(self, name: str, size: int) -> Image.Image:
        with self._open(name) as file:
            image = decode_image(file, size, f"{name} in {self.dataset}")
        with self._open(name) as file, Image.open(file, formats=FORMATS) as whole:
            self._sides.append(min(whole.size))
        return image
