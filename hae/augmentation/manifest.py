"""`manifest.csv`, which says what each image of an augmented data set is."""

import csv
import io
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from hae.figures.tables import csv_file
from hae.iterables import grouped
from hae.writing import write_whole

MANIFEST = "manifest.csv"
COLUMNS = ("file", "label", "kind", "source", "weight")


@dataclass(frozen=True)
class Entry:
    """A row of the manifest. `source` is the data set's file that it is a copy of, or was generated from.

    `drawn` marks the drawings among a mixture's new images. It is no column.
    """

    file: str
    label: str
    kind: Literal["real", "generated"]
    source: str
    drawn: bool = False


def by_label(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    return grouped((entry.label, entry) for entry in entries)


def sampling_weights(entries: Sequence[Entry]) -> list[float]:
    """Weights that sum to 1 in each class. Its real images have half of that, if it has generated ones.

    A mixture's drawings weigh alike in all classes, so that their look says nothing of the class.
    """
    counts = Counter((entry.label, entry.kind) for entry in entries)
    kinds = Counter(label for label, _ in counts)
    drawings = Counter(entry.label for entry in entries if entry.drawn)
    drawing_weight = 0.5 / min((counts[label, "generated"] for label in drawings), default=1)

    def weight(entry: Entry) -> float:
        if entry.drawn:
            return drawing_weight
        drawn = drawings[entry.label] if entry.kind == "generated" else 0
        return (1 / kinds[entry.label] - drawn * drawing_weight) / (counts[entry.label, entry.kind] - drawn)

    return list(map(weight, entries))


def write_manifest(folder: Path, training: Sequence[Entry], others: Sequence[Entry]) -> None:
    """`others` are not to be trained on, and weigh nothing."""
    weights = sampling_weights(training) + [0] * len(others)
    rows = [
        (PurePosixPath(entry.file), entry.label, entry.kind, PurePosixPath(entry.source), weight)
        for entry, weight in zip([*training, *others], weights, strict=True)
    ]
    write_whole(folder / MANIFEST, csv_file([COLUMNS, *rows]))


def generated_files(content: bytes, folder: str) -> set[str] | None:
    """The generated images that a manifest in `folder` lists. None for some other file of that name."""
    reader = csv.DictReader(io.StringIO(content.decode("utf-8-sig", "replace"), newline=""))
    try:
        if not {"file", "kind", "source"} <= set(reader.fieldnames or ()):
            return None
        files = [row["file"] for row in reader if row["kind"] == "generated"]
    except csv.Error:
        return None
    return {posixpath.normpath(posixpath.join(folder, file)) for file in files}
