"""A CSV file of paths and labels, as people and spreadsheets save it."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

from hae.data.files import Files, is_image_name, suffix
from hae.data.images import SUFFIXES
from hae.data.records import Contents, Record, class_name, part_named
from hae.data.source_config import SourceConfig
from hae.errors import HaeError, NeedsClasses, require
from hae.text import composed, some

LARGEST, ROWS_SAMPLED = 1 << 30, 200
# Headings, in lower case and without punctuation. An earlier one is preferred.
PATH_HEADINGS = ("path", "filepath", "imagepath", "filepaths", "file", "filename", "image", "imageid", "img", "id")
LABEL_HEADINGS = (
    "label",
    "labels",
    "class",
    "classname",
    "category",
    "species",
    "breed",
    "classid",
    "target",
    "choice",
)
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
        uploaded = re.fullmatch(r"[0-9a-f]{8}-(.+)", steps[-1])  # Label Studio puts a hash before each name.
        return self._endings.get(uploaded[1], []) if uploaded and elsewhere else []

    def _beside(self, cell: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.sheet), cell.replace("\\", "/")))

    def is_plain(self, cell: str) -> bool:
        """Whether it names an image in a way that can be told without listing the folder."""
        return suffix(cell) in SUFFIXES or any(self.files.has(self._beside(cell) + end) for end in SUFFIXES)

    def find(self, cell: str, where: str) -> str | None:
        """None if the cell is no path. The name of a missing image comes back, to be reported as unreadable."""
        name = self._beside(cell)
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


def _path_columns(text: str, paths: _Paths) -> tuple[str, list[int], Callable[[str], object]] | None:
    """The delimiter that sets most distinct images' names apart, the columns that hold them, and how to tell one."""
    samples = {delimiter: _rows(text, delimiter, ROWS_SAMPLED) for delimiter in ",;\t|"}
    for is_path, is_first in ((lambda cell: suffix(cell) in SUFFIXES, paths.is_plain), (paths.matches, paths.matches)):
        named = {
            (delimiter, place, cell)
            for delimiter, rows in samples.items()
            for _, cells in rows
            for place, cell in enumerate(cells)
            if len(cells) > 1 and cell and is_path(cell)
        }
        if hits := Counter((delimiter, place) for delimiter, place, _ in named):
            most = max(hits.values())
            # Where names hold commas, two delimiters fit: the true one also splits the headings, and evenly.
            fitting = [d for d in samples if any(hits[d, place] == most for _, place in hits)]
            best = max(fitting, key=lambda d: max(Counter(len(c) for _, c in samples[d] if len(c) > 1).values()))
            # A column of row numbers may match as many files as the true one, but for a few that are missing.
            return best, sorted(p for (d, p), count in hits.items() if d == best and count >= 0.9 * most), is_first
    return None


def _chosen(header: list[str], name: str, flag: str, title: str) -> int:
    """A column by its heading, or by its number from 1."""
    for places in (
        [place for place, cell in enumerate(header) if cell == name],
        [place for place, cell in enumerate(header) if cell and _heading(cell) == _heading(name)],
        [place for place in range(len(header)) if str(place + 1) == name],
    ):
        require(len(places) < 2, f"{title} has two {name!r} columns: give --data.{flag} the number of one")
        if places:
            return places[0]
    raise HaeError(f"{title} has no column {name!r} for --data.{flag}: it has {_listed(header, range(len(header)))}")


def _listed(header: list[str], places: Iterable[int]) -> str:
    return some([repr(header[place] or str(place + 1)) for place in places], 12) or "none"


def _label(cell: str) -> str:
    """Empty for a missing value or a formula's error. Whole numbers may be saved as 1.0, or typed in wide digits."""
    if re.fullmatch(r"(?i)nan|#?n/a|<na>|#(div/0|ref|value|num|null)!|#name\?", cell):
        return ""
    if number := re.fullmatch(r"(\d+)(\.0)?", cell):
        return unicodedata.normalize("NFKC", number[1])
    return class_name(" ".join(composed(cell).split()))


def _table(text: str, delimiter: str, is_image: Callable[[list[str]], object]) -> tuple[list[str], list[Row]]:
    """The headings, which are empty if it has none, and the rows below them. All have one width."""
    rows = _rows(text, delimiter)
    width = max(len(cells) for _, cells in rows)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    start = next(n for n, (_, cells) in enumerate(rows) if is_image(cells))
    above = [n for n in range(start) if sum(map(bool, rows[n][1])) > 1]
    top = max(above, key=lambda n: (any(_heading(c) in LABEL_HEADINGS for c in rows[n][1]), n), default=None)
    header = [""] * width if top is None else rows[top][1]
    return header, [row for row in rows[start if top is None else top + 1 :] if row[1] != header]


def _labeller(header: list[str], rows: list[list[str]], others: list[int], title: str) -> Callable[[list[str]], str]:
    """By the one column that can hold the class, or by a column of 0 and 1 for each class."""
    headings = list(map(_heading, header))
    label = others[0] if len(others) == 1 else _column(headings, LABEL_HEADINGS, others)
    if label is not None:
        require(
            [headings[place] for place in others].count(headings[label]) == 1,
            f"{title} has two {header[label]!r} columns: give --data.label_column the number of one",
        )
        return lambda cells: _label(cells[label])
    marks = [[_label(cells[place]) for place in others] for cells in rows]
    require(
        others
        and len({header[place] for place in others} - {""}) == len(others)
        and all({*each} <= {"0", "1", ""} for each in marks)
        and all(each.count("1") < 2 for each in marks),
        f"cannot tell which column of {title} holds the class ({_listed(header, others)}): "
        "name it with --data.label_column, or give it the heading 'label'",
    )
    return lambda cells: next((_label(header[place]) for place in others if _label(cells[place]) == "1"), "")


def _read(text: str, paths: _Paths, title: str, config: SourceConfig) -> tuple[list[Record], list[str]] | None:
    if (columns := _path_columns(text, paths)) is None:
        return None
    delimiter, candidates, is_first = columns
    header, rows = _table(text, delimiter, lambda cells: any(cells[p] and is_first(cells[p]) for p in candidates))
    headings, width = list(map(_heading, header)), len(header)
    if config.path_column:
        candidates = [_chosen(header, config.path_column, "path_column", title)]
    path = candidates[0] if len(candidates) == 1 else _column(headings, PATH_HEADINGS, candidates)
    if path is None:
        raise HaeError(
            f"{title} has several columns of images ({_listed(header, candidates)}): name one with --data.path_column, "
            "or give it the heading 'path'"
        )
    found = [(line, cells, cells[path] and paths.find(cells[path], f"line {line} of {title}")) for line, cells in rows]
    named = [(line, cells, name) for line, cells, name in found if name]
    require(named, f"the column {_listed(header, [path])} of {title} names no image: choose with --data.path_column")

    others = [place for place in range(width) if place != path and any(cells[place] for _, cells, _ in named)]
    splits = [p for p in others if headings[p] == "split" or all(part_named(cells[p]) for _, cells, _ in named)]
    split = _column(headings, (*SPLIT_HEADINGS, "") if len(others) > 1 else SPLIT_HEADINGS, splits)
    others, tests = [place for place in others if place != split], part_named(paths.sheet) == "test"
    if config.label_column and (others or not tests):
        others = [_chosen(header, config.label_column, "label_column", title)]
    label_of = _labeller(header, [row[1] for row in named], others, title) if others or not tests else lambda _: ""

    records: dict[str, Record] = {}
    headed = max((place + 1 for place in range(width) if header[place]), default=width)
    for line, cells, name in named:
        where, part = f"line {line} of {title}", None if split is None else part_named(cells[split])
        require(not any(cells[headed:]), f"{where} has more cells than headings: quote a cell that holds {delimiter!r}")
        require(split is None or part, f"{where} has the split {cells[split or 0]!r}: write train, valid or test")
        record = Record(name, label_of(cells) or None, part)
        if not (record.label or (part == "test" if part else tests) or config.uses_unlabelled):
            raise NeedsClasses(f"{where} gives {cells[path]} no label: fill it in, or remove the line")
        require(
            records.setdefault(name, record) == record,
            f"{where} lists {cells[path]} again, with another label or split",
        )
    passed = [f"{line} ({cells[path]})".removesuffix(" ()") for line, cells, name in found if not name]
    notes = [f"lines of {title} whose image is missing, or that name none: {some(passed)}"] if passed else []
    return list(records.values()), notes


def read_spreadsheet(files: Files, name: str, config: SourceConfig) -> Contents | None:
    """None if it names no images. Paths are relative to its folder."""
    title = str(files.path / name)
    with files.open(name) as file:
        require(file.seek(0, io.SEEK_END) <= LARGEST, f"{title} is over {LARGEST >> 30} GB, which is the limit")
        file.seek(0)
        try:
            found = _read(file.read().decode("utf-8-sig"), _Paths(files, name), title, config)
        except UnicodeDecodeError as error:
            raise HaeError(f"{title} is not UTF-8 text: save it as 'CSV UTF-8'") from error
        except csv.Error as error:
            raise HaeError(f"{title} is not a readable CSV file: {error}") from error
    return found and Contents(f"a CSV file, {PurePosixPath(name).name}", found[0], files.open, found[1])
