"""The tables and claims of `ablation`, for either method."""

from dataclasses import dataclass
from itertools import product
from statistics import fmean

from hae.errors import require
from hae.figures.sections import Cell, Section, Table, text, verdict
from hae.intervals import Estimate, mean_of
from hae.recipes.recipe import Recipe
from sweeps.aim import Aim
from sweeps.execution.trials import Params, Result, finished
from sweeps.results import plots
from sweeps.results.findings import over_seeds, paired
from sweeps.results.front import point

VARIETY = "variety_at_retention"
SIZES = (
    "on {classes} unseen classes. Each seed has {images} outputs of {references} references, against {real_images} "
    "real images. "
)


def by_variant(results: list[Result], compared: dict[str, tuple[Params, Recipe]]) -> dict[str, list[Result]]:
    require(finished(results), f"no variant could be scored; the first failure: {results[0].error}")
    groups = {label: finished(results, **params) for label, (params, _) in compared.items()}
    return {label: seeds for label, seeds in groups.items() if seeds}


def claims_table(gains: dict[str, Estimate | None]) -> Table:
    """The verdict on each claim, which holds if its gain is positive."""
    return Table(
        [{"Claim": claim, "By how much": gain or "", "Verdict": verdict(gain)} for claim, gain in gains.items()]
    )


def claims_summary(claims: Table) -> list[str]:
    return [f"{row['Claim']}: {row['Verdict']}, {text(row['By how much']) or 'no figure'}." for row in claims.rows]


def _all_have(results: list[Result], name: str) -> bool:
    return all(name in result.values for result in results)


@dataclass(frozen=True)
class Comparison:
    """Variants, each of which has traced retention against diversity.

    Attributes:
        groups: Each variant's seeds, by label.
        ours: The label of the one that should beat the others.
        along: The setting that changes along a curve.
    """

    groups: dict[str, list[Result]]
    ours: str
    along: str
    names: dict[str, str]
    aim: Aim

    def table(self) -> Table:
        rows: list[dict[str, Cell]] = []
        for label, seeds in self.groups.items():
            values = [result.values for result in seeds]
            rows.append(
                {"Variant": label, "Seeds": str(len(seeds))}
                | {name: over_seeds(values, name) for name in self.names.values()}
                | {VARIETY: over_seeds(values, VARIETY) if _all_have(seeds, VARIETY) else "not crossed"}
            )
        return Table(rows)

    def every_edit(self) -> Table:
        rows: list[dict[str, Cell]] = [
            {"Variant": label, self.along.capitalize(): f"{row[self.along]:g}"}
            | {name: over_seeds([result.curve[place] for result in seeds], name) for name in self.names.values()}
            for label, seeds in self.groups.items()
            for place, row in enumerate(seeds[0].curve)
        ]
        return Table(rows)

    def claims(self) -> Table:
        groups = self.groups
        ours = self.ours
        names = self.names
        gains: dict[str, Estimate | None] = {}
        if ours not in groups:
            return Table([])
        # Without the copy, at strength 0, against which any edit would bear these out.
        curves = [[row for row in result.curve if row[self.along]] for result in groups[ours]]
        if len(curves[0]) > 1:
            span = f"From {self.along} {curves[0][0][self.along]:g} to {curves[0][-1][self.along]:g}"
            for claim, name, sign in (
                ("retention falls", names["retention"], -1),
                ("diversity rises", names["diversity"], 1),
            ):
                gains[f"{span}, {claim}"] = mean_of([sign * (curve[-1][name] - curve[0][name]) for curve in curves])
        aims = {f"diversity at retention {self.aim}": (VARIETY, 1), names["frechet"]: (names["frechet"], -1)}
        for label, (aim, (name, sign)) in product([label for label in groups if label != ours], aims.items()):
            both = groups[ours], groups[label]
            scores = ({r.params["seed"]: sign * r.values[name] for r in results} for results in both)
            measured = _all_have([*both[0], *both[1]], name)
            gains[f"{ours} beats “{label}” on {aim}"] = paired(*scores) if measured else None
        return claims_table(gains)

    def summary(self) -> list[str]:
        return claims_summary(self.claims())

    def sections(self) -> list[Section]:
        """The claims, and the curves."""
        curves = {
            label: [[point(row, self.names) for row in result.curve] for result in seeds]
            for label, seeds in self.groups.items()
        }
        retention = self.aim.given(fmean(curve[0][0] for seeds in curves.values() for curve in seeds))
        return [
            Section(
                "Claims",
                "Differences are paired by seed. One whose interval holds zero is not shown to exist.",
                self.claims(),
            ),
            Section(
                "Retention against diversity",
                "One edit moves each variant by its own amount, so compare the curves and not single points.",
                plot=plots.fronts(curves, self.names, retention),
            ),
        ]

    def figures(self, name: str) -> dict[str, bytes]:
        return {label: seeds[0].picture(name).read_bytes() for label, seeds in self.groups.items()}
