"""What a study has to say: tables, figures and files, and the page that holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import yaml

from hae.figures.pages import render
from hae.figures.sections import Cell, Section
from hae.intervals import Estimate, mean_of
from hae.recipes.recipe import Recipe
from sweeps.execution.trials import Result

BEST_SETTINGS = "best.yaml"


@dataclass(frozen=True)
class Findings:
    """`summary` is printed, and leads the page. `files` go into the study's folder. MLflow tags the `chosen` trial."""

    summary: list[str]
    sections: list[Section]
    files: dict[str, bytes] = field(default_factory=dict)
    chosen: Result | None = None


def estimate(values: Mapping[str, float], name: str) -> Estimate:
    return Estimate(values[name], values.get(f"{name}_low"), values.get(f"{name}_high"))


def estimates(values: Mapping[str, float], names: Sequence[str]) -> dict[str, Cell]:
    return {name: estimate(values, name) for name in names}


def over_seeds(rows: Sequence[Mapping[str, float]], name: str) -> Estimate:
    """The mean and its interval across seeds. One seed keeps the interval of its own sample."""
    if len(rows) == 1:
        return estimate(rows[0], name)
    mean = mean_of([row[name] for row in rows])
    return (
        mean.within(0, 1)
        if name.startswith(("retention", "precision", "recall", "one_shot", "nearest", "seen"))
        else mean
    )


def paired(ours: Mapping[int, float], theirs: Mapping[int, float]) -> Estimate | None:
    """The mean difference over the seeds that both have."""
    differences = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    return mean_of(differences) if differences else None


def recipe_yaml(recipe: Recipe) -> bytes:
    note = "# Every setting of the recipe. Pass it to `python -m pipeline.run all --config`, with the same data.\n"
    return (note + yaml.safe_dump(asdict(recipe), sort_keys=False, default_flow_style=None)).encode()


def page(study: str, findings: Findings, results: Sequence[Result], settings: Mapping[str, object]) -> str:
    shown = {"title": f"HAE: the {study} study", "summary": findings.summary, "sections": findings.sections}
    template = Path(__file__).with_name("findings.html.jinja")
    return render(template, **shown, results=results, settings=settings)
