"""Tables and figures under headings, as `sections.html.jinja` shows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hae.figures.tables import csv_file, heading, latex_file, with_interval
from hae.intervals import Estimate

Cell = str | Estimate


@dataclass(frozen=True)
class Table:
    """Each row maps columns to cells, and may leave some out. `marked` holds the places of rows to highlight."""

    rows: Sequence[Mapping[str, Cell]]
    marked: Sequence[int] = ()

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    @property
    def scores(self) -> set[str]:
        return {column for row in self.rows for column, cell in row.items() if isinstance(cell, Estimate)}

    @property
    def header(self) -> list[str]:
        return [heading(column) if column in self.scores and column.islower() else column for column in self.columns]

    def files(self, stem: str) -> dict[str, bytes]:
        """As CSV, where an interval's ends have columns of their own, and as LaTeX."""

        def spread(column: str, cell: Cell) -> list[object]:
            if isinstance(cell, Estimate):
                return [cell.value, cell.low, cell.high]
            return [cell, None, None] if column in self.scores else [cell]

        names = [column + end for column in self.columns for end in ("", "_low", "_high")[: len(spread(column, ""))]]
        numbers = [
            [part for column in self.columns for part in spread(column, row.get(column, ""))] for row in self.rows
        ]
        texts = [[text(row.get(column, "")) for column in self.columns] for row in self.rows]
        return {f"{stem}.csv": csv_file([names, *numbers]), f"{stem}.tex": latex_file(self.header, texts)}


@dataclass(frozen=True)
class Plot:
    """Two PNG files of one figure. A phone shows the narrow one."""

    wide: bytes
    narrow: bytes


@dataclass(frozen=True)
class Section:
    """`sheets` maps captions to PNG files. A `folded` section starts closed."""

    title: str
    text: str = ""
    table: Table | None = None
    plot: Plot | None = None
    sheets: Mapping[str, bytes] = field(default_factory=dict)
    folded: bool = False


def text(cell: Cell) -> str:
    return with_interval(cell.value, cell.low, cell.high) if isinstance(cell, Estimate) else cell


def verdict(gain: Estimate | None) -> str:
    """Of a claim that the gain is positive."""
    if gain is None:
        return "not measured"
    if gain.low is None or gain.high is None:
        return "too few seeds or classes to say"
    return "holds" if gain.low > 0 else "fails" if gain.high < 0 else "not shown"
