"""The rows of a CSV file, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from hae.errors import HaeError

# Callers choose by which one splits off the cells that they expect. `csv.Sniffer` fails on a title or a total row.
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


def decode(content: bytes, title: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise HaeError(f"{title} is not UTF-8 text: save it as 'CSV UTF-8'") from error


def read_rows(text: str, delimiter: str, title: str) -> Iterator[Row]:
    """The rows that are not blank. A cell loses the apostrophe that keeps a spreadsheet from running it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for fields in reader:
            cells = [re.sub(r"^'(?=[=+@-])", "", field.strip()) for field in fields]
            if any(cells):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise HaeError(f"{title} is not a readable CSV file: {error}") from error
