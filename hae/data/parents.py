"""A CSV file that gives each class its parent class."""

from collections.abc import Collection
from pathlib import Path

from hae.data.csv_rows import decode, read_rows
from hae.data.records import class_name
from hae.errors import require
from hae.text import composed, some

LARGEST = 1 << 24


def _rows(file: Path) -> list[list[str]]:
    """The rows that are not blank, split at the delimiter that most of them hold."""
    require(file.is_file(), f"no such file: {file}")
    require(file.stat().st_size <= LARGEST, f"{file} is over {LARGEST >> 20} MB, which is the limit")
    text = composed(decode(file.read_bytes(), str(file)))
    readings = [list(read_rows(text, delimiter, str(file))) for delimiter in "\t;,"]
    rows = max(readings, key=lambda rows: sum(len(row.cells) > 1 for row in rows))
    return [[" ".join(cell.split()) for cell in row.cells if cell] for row in rows]


def read_parents(file: Path, classes: Collection[str]) -> dict[str, str]:
    """Each class's parent. A row about any other name, such as a heading, is passed over."""
    parents: dict[str, str] = {}
    for cells in _rows(file):
        name = class_name(cells[0])
        if name in classes:
            require(len(cells) == 2, f"{file} must give {name!r} one parent, and nothing else: it has {cells[1:]}")
            require(parents.setdefault(name, cells[1]) == cells[1], f"{file} gives {name!r} two different parents")
    missing = [repr(name) for name in classes if name not in parents]
    require(not missing, f"{file} gives no parent for {some(missing)}: each line must be a class, then its parent")
    spellings = {parent.casefold(): parent for parent in parents.values()}
    for parent in parents.values():
        other = spellings[parent.casefold()]
        require(other == parent, f"{file} has the parents {parent!r} and {other!r}: spell them alike, or rename one")
    require(1 < len(spellings) < len(parents), f"{file} needs two parents or more, and one with two classes")
    return {name: parents[name] for name in classes}
