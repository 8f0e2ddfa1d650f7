"""A CSV file of image paths and labels."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath

from hae.data.csv_rows import DELIMITERS, Row, decode, read_rows
from hae.data.files import Files, suffix
from hae.data.image_paths import ImagePaths
from hae.data.images import SUFFIXES
from hae.data.records import Contents, Record, class_name, part_named
from hae.data.source_config import SourceConfig
from hae.errors import HaeError, NeedsClasses, require
from hae.text import composed, some

LARGEST = 1 << 30
ROWS_SAMPLED = 200
# A column of row numbers may match as many files as the true one, but for a few that are missing.
RIVAL_SHARE = 0.9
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
MISSING = re.compile(r"(?i)nan|#?n/a|<na>|#(div/0|ref|value|num|null)!|#name\?")

CellTest = Callable[[str], object]


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _label(cell: str) -> str:
    """Empty for a missing value or a formula's error. Whole numbers may be saved as 1.0, or typed in wide digits."""
    if MISSING.fullmatch(cell):
        return ""
    number = re.fullmatch(r"(\d+)(\.0)?", cell)
    return unicodedata.normalize("NFKC", number[1]) if number else class_name(" ".join(composed(cell).split()))


@dataclass(frozen=True)
class _Table:
    """The header, which is blank if there is none, and the rows below it. All have one width."""

    title: str
    delimiter: str
    header: list[str]
    rows: list[Row]
    image_columns: list[int]

    def listed(self, columns: Iterable[int]) -> str:
        return some([repr(self.header[column] or str(column + 1)) for column in columns], 12) or "none"

    def headed(self, headings: Sequence[str], among: list[int]) -> int | None:
        return next((column for name in headings for column in among if _heading(self.header[column]) == name), None)

    def chosen(self, name: str, flag: str) -> int:
        """A column by its heading, or by its number from 1."""
        for columns in (
            [column for column, cell in enumerate(self.header) if cell == name],
            [column for column, cell in enumerate(self.header) if cell and _heading(cell) == _heading(name)],
            [column for column in range(len(self.header)) if str(column + 1) == name],
        ):
            require(len(columns) < 2, f"{self.title} has two {name!r} columns: give --data.{flag} the number of one")
            if columns:
                return columns[0]
        every = self.listed(range(len(self.header)))
        raise HaeError(f"{self.title} has no column {name!r} for --data.{flag}: it has {every}")


def _image_counts(rows: list[Row], is_image: CellTest) -> Counter[int]:
    """How many different images each column names."""
    cells = {(column, cell) for row in rows if len(row.cells) > 1 for column, cell in enumerate(row.cells) if cell}
    return Counter(column for column, cell in cells if is_image(cell))


def _split_header(rows: list[Row], first_image: int) -> tuple[list[str], list[Row]]:
    """Above the first image, the header is the last row with a label's heading, or else the last of several cells."""
    candidates = [index for index in range(first_image) if sum(map(bool, rows[index].cells)) > 1]
    labelled = [index for index in candidates if any(_heading(cell) in LABEL_HEADINGS for cell in rows[index].cells)]
    if not candidates:
        return [""] * len(rows[0].cells), rows[first_image:]
    index = (labelled or candidates)[-1]
    header = rows[index].cells
    return header, [row for row in rows[index + 1 :] if row.cells != header]


def _read_table(text: str, title: str, paths: ImagePaths) -> _Table | None:
    """The table, split at the delimiter that sets most images' names apart. None if no cell names an image."""
    samples = {sign: list(islice(read_rows(text, sign, title), ROWS_SAMPLED)) for sign in DELIMITERS}
    is_image: CellTest = paths.is_plain
    counts = {sign: _image_counts(rows, lambda cell: suffix(cell) in SUFFIXES) for sign, rows in samples.items()}
    if not any(counts.values()):
        is_image = paths.matches
        counts = {sign: _image_counts(rows, is_image) for sign, rows in samples.items()}
    if not any(counts.values()):
        return None

    def fit(sign: str) -> tuple[int, int]:
        """Where names hold commas, two delimiters find the images. The true one splits more rows evenly."""
        widths = Counter(len(row.cells) for row in samples[sign] if len(row.cells) > 1)
        return max(counts[sign].values(), default=0), max(widths.values(), default=0)

    delimiter = max(DELIMITERS, key=fit)
    most = max(counts[delimiter].values())
    columns = sorted(column for column, count in counts[delimiter].items() if count >= RIVAL_SHARE * most)
    rows = list(read_rows(text, delimiter, title))
    width = max(len(row.cells) for row in rows)
    rows = [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in rows]
    first_image = next(i for i, row in enumerate(rows) if any(row.cells[c] and is_image(row.cells[c]) for c in columns))
    return _Table(title, delimiter, *_split_header(rows, first_image), columns)


def _path_column(table: _Table, chosen: str | None) -> int:
    if chosen:
        return table.chosen(chosen, "path_column")
    candidates = table.image_columns
    column = candidates[0] if len(candidates) == 1 else table.headed(PATH_HEADINGS, candidates)
    if column is None:
        raise HaeError(
            f"{table.title} has several columns of images ({table.listed(candidates)}): "
            "name one with --data.path_column, or give it the heading 'path'"
        )
    return column


def _split_column(table: _Table, rows: list[Row], others: list[int]) -> int | None:
    candidates = [
        column
        for column in others
        if _heading(table.header[column]) == "split" or all(part_named(row.cells[column]) for row in rows)
    ]
    return table.headed((*SPLIT_HEADINGS, "") if len(others) > 1 else SPLIT_HEADINGS, candidates)


def _labels(table: _Table, rows: list[Row], columns: list[int]) -> list[str]:
    """Each row's class: by the one column that can hold it, or by a column of 0 and 1 for each class."""
    column = columns[0] if len(columns) == 1 else table.headed(LABEL_HEADINGS, columns)
    if column is not None:
        heading = table.header[column]
        require(
            sum(_heading(table.header[other]) == _heading(heading) for other in columns) == 1,
            f"{table.title} has two {heading!r} columns: give --data.label_column the number of one",
        )
        return [_label(row.cells[column]) for row in rows]
    classes = [table.header[column] for column in columns]
    marks = [[_label(row.cells[column]) for column in columns] for row in rows]
    is_one_hot = all(set(row) <= {"0", "1", ""} and row.count("1") < 2 for row in marks)
    require(
        classes and len(set(classes) - {""}) == len(classes) and is_one_hot,
        f"cannot tell which column of {table.title} holds the class ({table.listed(columns)}): "
        "name it with --data.label_column, or give it the heading 'label'",
    )
    return [_label(classes[row.index("1")]) if "1" in row else "" for row in marks]


def _records(table: _Table, paths: ImagePaths, config: SourceConfig) -> tuple[list[Record], list[str]]:
    """The records, and a note on the rows that name no image."""
    path = _path_column(table, config.path_column)
    rows = []
    names = []
    passed_over = []
    for row in table.rows:
        cell = row.cells[path]
        name = paths.find(cell, f"line {row.line} of {table.title}") if cell else None
        if name:
            rows.append(row)
            names.append(name)
        else:
            passed_over.append(f"{row.line} ({cell})" if cell else str(row.line))
    require(rows, f"the column {table.listed([path])} of {table.title} names no image: choose with --data.path_column")

    width = len(table.header)
    others = [column for column in range(width) if column != path and any(row.cells[column] for row in rows)]
    split = _split_column(table, rows, others)
    others = [column for column in others if column != split]
    is_test_file = part_named(paths.sheet) == "test"
    if is_test_file and not others:
        labels = [""] * len(rows)
    else:
        label_columns = [table.chosen(config.label_column, "label_column")] if config.label_column else others
        labels = _labels(table, rows, label_columns)

    records: dict[str, Record] = {}
    headed_width = max((column + 1 for column in range(width) if table.header[column]), default=width)
    for row, name, label in zip(rows, names, labels, strict=True):
        where = f"line {row.line} of {table.title}"
        require(
            not any(row.cells[headed_width:]),
            f"{where} has more cells than headings: quote a cell that holds {table.delimiter!r}",
        )
        part = None
        if split is not None:
            part = part_named(row.cells[split])
            require(part, f"{where} has the split {row.cells[split]!r}: write train, valid or test")
        is_test = part == "test" if part else is_test_file
        if not (label or is_test or config.uses_unlabelled):
            raise NeedsClasses(f"{where} gives {row.cells[path]} no label: fill it in, or remove the line")
        record = Record(name, label or None, part)
        require(
            records.setdefault(name, record) == record,
            f"{where} lists {row.cells[path]} again, with another label or split",
        )
    note = f"lines of {table.title} whose image is missing, or that name none: {some(passed_over)}"
    return list(records.values()), [note] if passed_over else []


def read_spreadsheet(files: Files, name: str, config: SourceConfig) -> Contents | None:
    """A CSV file's images and labels, or None if it names no images. Paths are relative to its folder."""
    title = str(files.path / name)
    with files.open(name) as file:
        require(file.seek(0, io.SEEK_END) <= LARGEST, f"{title} is over {LARGEST >> 30} GB, which is the limit")
        file.seek(0)
        text = decode(file.read(), title)
    paths = ImagePaths(files, name)
    table = _read_table(text, title, paths)
    if table is None:
        return None
    records, notes = _records(table, paths, config)
    return Contents(f"a CSV file, {PurePosixPath(name).name}", records, files.open, notes)
