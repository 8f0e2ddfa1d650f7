"""A CSV file that gives each class its parent class."""

import csv
import io
from collections.abc import Collection
from pathlib import Path

from hae.data.records import class_name
from hae.errors import HaeError, require
from hae.text import composed, some

LARGEST = 1 << 24


def _rows(file: Path) -> list[list[str]]:
    """Those that are not blank, split at the delimiter that most of them hold."""
    require(file.is_file(), f"no such file: {file}")
    require(file.stat().st_size <= LARGEST, f"{file} is over {LARGEST >> 20} MB, which is the limit")
    try:
        text = composed(file.read_text("utf-8-sig"))
        splits = ([*csv.reader(io.StringIO(text), delimiter=sign, skipinitialspace=True)] for sign in "\t;,")
        rows = max(splits, key=lambda rows: sum(len(cells) > 1 for cells in rows))
    except UnicodeDecodeError as error:
        raise HaeError(f"{file} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    except csv.Error as error:
        raise HaeError(f"{file} is not a readable CSV file: {error}") from error
    return [filled for cells in rows if (filled := [" ".join(cell.split()) for cell in cells if cell.strip()])]


def read_parents(file: Path, classes: Collection[str]) -> dict[str, str]:
    """Each class's parent. A row about any other name, such as a heading, is passed over."""
    parents: dict[str, str] = {}
    for cells in _rows(file):
        if (name := class_name(cells[0])) in classes:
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
