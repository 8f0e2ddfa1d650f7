"""What a study has to say: tables, figures and files, and the page that holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import yaml

from hae.metrics.intervals import Estimate, mean_of
from hae.presets import Recipe
from hae.tables import csv_file, heading, latex_file, with_interval
from pipeline.pages import render
from sweeps.trials import Result

Cell = str | Estimate

MAKER_LABELS = {"hae": "HAE", "copy": "The reference, copied", "inversion": "Plain inversion", "crop_flip": "Crop+flip"}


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
class Section:
    """`plot` is a PNG file, and `sheets` maps captions to PNG files. A `folded` section starts closed."""

    title: str
    text: str = ""
    table: Table | None = None
    plot: bytes | None = None
    sheets: Mapping[str, bytes] = field(default_factory=dict)
    folded: bool = False


@dataclass(frozen=True)
class Findings:
    """`summary` is printed, and leads the page. `files` go into the study's folder."""

    summary: list[str]
    sections: list[Section]
    files: dict[str, bytes] = field(default_factory=dict)


def text(cell: Cell) -> str:
    return with_interval(cell.value, cell.low, cell.high) if isinstance(cell, Estimate) else cell


def estimate(values: Mapping[str, float], name: str) -> Estimate:
    return Estimate(values[name], values.get(f"{name}_low"), values.get(f"{name}_high"))


def estimates(values: Mapping[str, float], names: Sequence[str]) -> dict[str, Cell]:
    return {name: estimate(values, name) for name in names}


def over_seeds(rows: Sequence[Mapping[str, float]], name: str) -> Estimate:
    """The mean and its interval across seeds. One seed keeps the interval of its own sample."""
    if len(rows) == 1:
        return estimate(rows[0], name)
    mean = mean_of([row[name] for row in rows])
    return mean.within(0, 1) if name.startswith(("retention", "precision", "recall")) else mean


def paired(ours: Mapping[int, float], theirs: Mapping[int, float]) -> Estimate | None:
    """The mean difference over the seeds that both have."""
    differences = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    return mean_of(differences) if differences else None


def verdict(gain: Estimate | None) -> str:
    """Of a claim that the gain is positive."""
    if gain is None:
        return "not measured"
    if gain.low is None or gain.high is None:
        return "too few seeds to say"
    return "holds" if gain.low > 0 else "fails" if gain.high < 0 else "not shown"


def recipe_yaml(recipe: Recipe) -> bytes:
    note = "# Every setting of the recipe. Pass it to `python -m pipeline.run all --config`, with the same data.\n"
    return (note + yaml.safe_dump(asdict(recipe), sort_keys=False, default_flow_style=None)).encode()


def page(study: str, findings: Findings, results: Sequence[Result], settings: Mapping[str, object]) -> bytes:
    template = Path(__file__).with_name("findings.html.jinja")
    values = {"study": study, "findings": findings, "results": results, "settings": settings, "text": text}
    return render(template, **values).encode(errors="replace")
