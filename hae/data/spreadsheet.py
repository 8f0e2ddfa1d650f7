"""A CSV file of paths and labels, as people and spreadsheets save it."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

from hae.data.files import Files, is_image_name, suffix
from hae.data.images import SUFFIXES
from hae.data.records import Contents, Record, class_name, composed, part_named, some
from hae.errors import HaeError, require

LARGEST, ROWS_SAMPLED = 1 << 30, 200
# Headings, in lower case and without punctuation. An earlier one is preferred.
PATH_HEADINGS = ("path", "filepath", "imagepath", "filepaths", "file", "filename", "image", "imageid", "img", "id")
LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "species", "breed", "classid", "target")
SPLIT_HEADINGS = ("split", "subset", "partition", "set", "dataset")

Row = tuple[int, list[str]]


class _Paths:
    """Finds the image that a cell names, though it was typed elsewhere, in another case, or without its folder."""

    def __init__(self, files: Files, sheet: str) -> None:
        self.files, self.sheet = files, sheet

    @cached_property
    def _endings(self) -> dict[str, list[str]]:
        endings = defaultdict(list)
        for name in filter(is_image_name, self.files.names):
            steps = composed(name).casefold().split("/")
            for ending in ("/".join(steps[first:]) for first in range(len(steps))):
                endings[ending].append(name)
                endings[ending.rpartition(".")[0]].append(name)
        return endings

    def matches(self, cell: str) -> list[str]:
        """The files that share the longest ending with it, where one of the two paths ends in the other."""
        steps = composed(cell).casefold().replace("\\", "/").removeprefix("./").split("/")
        elsewhere = steps[0] in ("", "..", "~") or steps[0].endswith(":")
        for first in range(len(steps)):
            found = self._endings.get("/".join(steps[first:]), [])
            if first and not (elsewhere and (first < len(steps) - 1 or len(found) == 1)):
                found = [name for name in found if name.count("/") == len(steps) - first - 1]
            if found:
                return found
        return []

    def find(self, cell: str, where: str) -> str | None:
        """None if the cell is no path. The name of a missing image comes back, to be reported as unreadable."""
        name = posixpath.normpath(posixpath.join(posixpath.dirname(self.sheet), cell.replace("\\", "/")))
        if suffix(name) in SUFFIXES and self.files.has(name):
            return name
        found = self.matches(cell)
        if len(found) > 1:  # train.csv means train/1.jpg, and not test/1.jpg.
            own = part_named(self.sheet)
            found = [each for each in found if own and part_named(posixpath.dirname(each)) == own] or found
        require(len(found) < 2, f"{where}: {cell!r} may be {' or '.join(found[:2])}: give its folder too")
        return found[0] if found else name if suffix(name) in SUFFIXES else None


def _plain(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell."""
    return re.sub(r"^'(?=[=+@-])", "", cell.strip())


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    """Those that are not blank, each with its line's number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, list(map(_plain, cells))) for cells in reader)
    return list(islice((row for row in rows if any(row[1])), most))


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _column(headings: list[str], wanted: tuple[str, ...], among: list[int]) -> int | None:
    return next((place for name in wanted for place in among if headings[place] == name), None)


def _path_columns(text: str, paths: _Paths) -> tuple[str, list[int]] | None:
    """The delimiter that sets most images' names apart, and the columns that hold them."""
    samples = {delimiter: _rows(text, delimiter, ROWS_SAMPLED) for delimiter in ",;\t|"}
    for is_path in (lambda cell: suffix(cell) in SUFFIXES, paths.matches):
        hits = Counter(
            (delimiter, place)
            for delimiter, rows in samples.items()
            for _, cells in rows
            for place, cell in enumerate(cells)
            if len(cells) > 1 and cell and is_path(cell)
        )
        if hits:
            most = max(hits.values())
            # Where names hold commas, two delimiters fit: the true one also splits the headings, and evenly.
            fitting = [delimiter for (delimiter, _), count in hits.items() if count == most]
            best = max(fitting, key=lambda d: max(Counter(len(c) for _, c in samples[d] if len(c) > 1).values()))
            return best, [place for (delimiter, place), count in hits.items() if delimiter == best and count == most]
    return None


def _label(cell: str) -> str:
    """Empty for a missing value or a formula's error. Whole numbers may be saved as 1.0, or typed in wide digits."""
    if re.fullmatch(r"(?i)nan|#?n/a|<na>|#(div/0|ref|value|num|null)!|#name\?", cell):
        return ""
    if number := re.fullmatch(r"(\d+)(\.0)?", cell):
        return unicodedata.normalize("NFKC", number[1])
    return class_name(" ".join(composed(cell).split()))


def _read(text: str, paths: _Paths, title: str) -> tuple[list[Record], list[str]] | None:
    if (columns := _path_columns(text, paths)) is None:
        return None
    rows, candidates = _rows(text, columns[0]), columns[1]
    width = max(len(cells) for _, cells in rows)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    cells_of = [cells[candidates[0]] for _, cells in rows]
    start = next(n for n, cell in enumerate(cells_of) if suffix(cell) in SUFFIXES or (cell and paths.matches(cell)))
    above = [n for n in range(start) if sum(map(bool, rows[n][1])) > 1]
    top = max(above, key=lambda n: (any(_heading(c) in LABEL_HEADINGS for c in rows[n][1]), n), default=None)
    header = [""] * width if top is None else rows[top][1]
    headings = list(map(_heading, header))
    rows = [row for row in rows[start if top is None else top + 1 :] if row[1] != header]

    path = candidates[0] if len(candidates) == 1 else _column(headings, PATH_HEADINGS, candidates)
    if path is None:
        raise HaeError(f"{title} has several columns of images: give the right one the heading 'path'")
    named = [(line, cells, paths.find(cells[path], f"line {line} of {title}")) for line, cells in rows if cells[path]]
    others = [place for place in range(width) if place != path and any(c[place] for _, c, name in named if name)]
    splits = [p for p in others if headings[p] == "split" or all(part_named(c[p]) for _, c, name in named if name)]
    split = _column(headings, (*SPLIT_HEADINGS, "") if len(others) > 1 else SPLIT_HEADINGS, splits)
    others = [place for place in others if place != split]
    label = others[0] if len(others) == 1 else _column(headings, LABEL_HEADINGS, others)
    if label is None:
        if others or part_named(paths.sheet) != "test":
            found = some([repr(header[place] or f"column {place + 1}") for place in others]) or "none"
            raise HaeError(
                f"cannot tell which column of {title} holds the class ({found}): give it the heading 'label'"
            )
    else:
        require(
            headings.count(headings[label]) == 1 or not headings[label], f"{title} has two {header[label]!r} columns"
        )

    records: dict[str, Record] = {}
    headed = max((place + 1 for place in range(width) if header[place]), default=width)
    for line, cells, name in named:
        if name is None:
            continue
        where, part = f"line {line} of {title}", None if split is None else part_named(cells[split])
        require(
            not any(cells[headed:]), f"{where} has more cells than headings: quote a cell that holds {columns[0]!r}"
        )
        require(split is None or part, f"{where} has the split {cells[split or 0]!r}: write train, valid or test")
        record = Record(name, None if label is None else _label(cells[label]) or None, part)
        require(
            record.label or (part or part_named(paths.sheet)) == "test",
            f"{where} gives {cells[path]} no label: fill it in, or remove the line",
        )
        require(
            records.setdefault(name, record) == record,
            f"{where} lists {cells[path]} again, with another label or split",
        )
    used = {line for line, _, name in named if name}
    passed = [str(line) for line, _ in rows if line not in used]
    return list(records.values()), [f"lines of {title} that name no image: {some(passed)}"] if passed else []


def read_spreadsheet(files: Files, name: str) -> Contents | None:
    """None if it names no images. Paths are relative to its folder."""
    title = str(files.path / name)
    with files.open(name) as file:
        require(file.seek(0, io.SEEK_END) <= LARGEST, f"{title} is over {LARGEST >> 30} GB, which is the limit")
        file.seek(0)
        try:
            found = _read(file.read().decode("utf-8-sig"), _Paths(files, name), title)
        except UnicodeDecodeError as error:
            raise HaeError(f"{title} is not UTF-8 text: save it as 'CSV UTF-8'") from error
        except csv.Error as error:
            raise HaeError(f"{title} is not a readable CSV file: {error}") from error
    return found and Contents(f"a CSV file, {PurePosixPath(name).name}", found[0], files.open, found[1])
