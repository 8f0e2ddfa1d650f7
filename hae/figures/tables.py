"""Numbers and names as text: in a cell, in CSV and in LaTeX."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
    | {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)


def heading(score: str) -> str:
    return f"{score} {'↓' if score.startswith(('fd_', 'fid_', 'kid_')) else '↑'}"


def with_interval(value: float, low: float | None = None, high: float | None = None) -> str:
    """As many decimals as a number of its size deserves, and as tell the interval's ends apart."""
    decimals = 3 if abs(value) < 1 else 2 if abs(value) < 10 else 1
    while low is not None and high is not None and 0 < high - low < 10**-decimals and decimals < 6:
        decimals += 1
    return f"{value:.{decimals}f}" + ("" if low is None else f" ({low:.{decimals}f} to {high:.{decimals}f})")


def _inert(cell: Any) -> Any:
    text = cell.as_posix() if isinstance(cell, PurePath) else cell
    if not (isinstance(text, str) and text.lstrip().startswith(("=", "+", "-", "@"))):
        return text
    return f"./{text}" if isinstance(cell, PurePath) else f"'{text}"


def csv_file(rows: Iterable[Sequence[Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Such a path gets `./`, and so still opens."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def latex_file(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """A `tabular`, for the booktabs package."""
    first, *rest = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (header, *rows))
    columns = "l" + "r" * (len(header) - 1)
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        first,
        r"\midrule",
        *rest,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")
