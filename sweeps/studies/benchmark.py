"""`benchmark`: Table 1, under the field's protocol, for each data set and seed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from hae.errors import require, require_between
from hae.figures.sections import Cell, Section, Table, text
from hae.metrics.baselines import BASELINES
from hae.metrics.protocol import FIELD_NAMES, table1_settings
from hae.metrics.published import (
    CAVEAT,
    DATA_SETS,
    FIELD_OUTPUTS,
    DataSetName,
    as_published,
    published_rows,
    size_cells,
)
from hae.recipes.recipe import Recipe
from pipeline.cli.options import Options, model_name
from pipeline.execution.job import Source
from pipeline.inputs.data import read_source
from pipeline.outputs import baselines_of
from pipeline.stages.classify import GENERATED
from sweeps.axes import Studied
from sweeps.execution.measuring import measure, model_of, with_trained
from sweeps.execution.trials import Outcome, Trial, finished
from sweeps.results.findings import Findings, over_seeds

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep


@dataclass(frozen=True)
class BenchmarkConfig:
    """What is scored.

    Args:
        sets: Data sets, each as {data: SOURCE, unseen: FILE, table1: NAME}. By default the command's. Only data is
            needed, and table1 is `metrics.table1` for that set.
        seeds: Models for each data set, each with its own references too.
        published: The data sets whose published rows stand beside ours.
    """

    # Not a dataclass: jsonargparse would take a string here for the name of a class, and import it.
    sets: tuple[dict[str, str], ...] = ()
    seeds: int = 3
    published: tuple[DataSetName, ...] = tuple(DATA_SETS)

    def __post_init__(self) -> None:
        require_between(1, 100, seeds=self.seeds)
        for entry in self.sets:
            require(
                entry.get("data") and entry.keys() <= {"data", "unseen", "table1"},
                f"sets must each be {{data: SOURCE}}, with unseen: FILE or table1: NAME if wanted, not {entry}",
            )


def in_the_field(recipe: Recipe) -> Recipe:
    """The recipe under the field's protocol: the one that the user names, else whole with Inception or else lite."""
    metrics = recipe.metrics
    if metrics.protocol != "standard":
        return recipe
    return replace(
        recipe, metrics=replace(metrics, protocol="field" if metrics.frechet == "inception" else "field-lite")
    )


_listing = cache(read_source)


@dataclass(frozen=True)
class BenchmarkSet:
    """A data set's address and listing, and the recipe that scores it."""

    data: tuple[str | None, Source]
    recipe: Recipe


def _for_table1(recipe: Recipe, name: DataSetName) -> Recipe:
    require(recipe.metrics.protocol == "field", "table1 in benchmark.sets needs --metrics.protocol field")
    return replace(recipe, metrics=replace(recipe.metrics, **table1_settings(name)))


def data_sets(options: Options, config: BenchmarkConfig) -> dict[str, BenchmarkSet]:
    """The data sets by name. It raises if one cannot be used."""
    sets: dict[str, BenchmarkSet] = {}
    entries: tuple[dict[str, Any], ...] = config.sets or ({"data": options.data, "unseen": options.unseen},)
    for entry in entries:
        data = entry["data"]
        recipe = in_the_field(options.recipe)
        if "table1" in entry:
            recipe = _for_table1(recipe, entry["table1"])
        name = model_name(None, data).removeprefix("hae-") if data else "glyphs"
        require(name not in sets, f"benchmark.sets has two data sets named {name}: rename one")
        source = _listing(data, entry.get("unseen"), recipe.data, recipe.seed)
        sets[name] = BenchmarkSet((data, source), recipe)
    return sets


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    job = trial.job
    method = Studied(job.config)
    source = trial.params["outputs"]
    if source == GENERATED:
        source = as_published(job.config.generate.edit())
        if method.trains and not method.calibrated:
            job = with_trained(trial, method.trains)
    values, picture = measure(job, model_of(job), "unseen", source)
    return Outcome(values, {"samples": picture})


def _summary(row: dict[str, Cell], scores: list[str]) -> str:
    figures = ", ".join(f"{score} {text(row[score])}" for score in scores)
    return f"{row['Data']}: {figures}, against {row['Real images']} real images of each class at {row['Size']}."


def run(sweep: "Sweep", config: BenchmarkConfig) -> Findings:
    recipe = in_the_field(sweep.recipe)
    method = Studied(recipe)
    names = recipe.metrics.names
    sets = data_sets(sweep.options, config)
    trials = []
    labels = {GENERATED: method.label} | {name: BASELINES[name] for name in baselines_of([method.name])}
    for name, scored in sets.items():
        data = scored.data
        built = sweep.build(method.up_to((*method.shared, *method.own)), data=data)
        inputs = {stage: built[stage] for stage in (*method.shared, *method.own)}
        for seed in range(recipe.seed, recipe.seed + config.seeds):
            # A trial can train a method, but not calibrate it.
            seeded = replace(scored.recipe, seed=seed)
            job = sweep.job(
                seeded, sweep.build_own(seeded, built, data) if method.calibrated else inputs, method.networks
            )
            trials += [
                Trial(
                    "benchmark", {"data": name, "outputs": source, "seed": seed}, job, _work, sections=method.sections
                )
                for source in labels
            ]
    results = sweep.run(trials, list(names.values()))
    groups = {(name, source): finished(results, data=name, outputs=source) for name in sets for source in labels}
    groups = {key: seeds for key, seeds in groups.items() if seeds}

    leading = [names[kind] for kind in ("frechet", "diversity", "retention")]
    rows: list[dict[str, Cell]] = []
    others: list[dict[str, Cell]] = []
    for (name, source), seeds in groups.items():
        values = [result.values for result in seeds]
        first = values[0]
        row = {"Data": name, "Method": labels[source]}
        size = sets[name].recipe.metrics.scored_size(recipe.data.resolution)
        sizes = {
            "Shots": "1",
            **size_cells(first["references"] / first["classes"], first["real_images"] / first["classes"], size),
            "Classes": str(first["classes"]),
            "Images": str(first["images"]),
            "Seeds": str(len(seeds)),
        }
        rows.append({**row, **sizes, **{score: over_seeds(values, score) for score in leading}})
        others.append({**row, **{s: over_seeds(values, s) for s in names.values() if s not in leading}})
    ours = [place for place, (_, source) in enumerate(groups) if source == GENERATED]
    summary = [_summary(rows[place], leading) for place in ours]
    rows += [
        {"Data": DATA_SETS[data_set].title, **row}
        for data_set in config.published
        for row in published_rows(data_set, FIELD_NAMES["frechet"], FIELD_NAMES["diversity"])
    ]

    caveat = (
        "The networks are the published ones. The class split is not, and the other sizes stand in the table."
        if recipe.metrics.protocol == "field"
        else "Other networks judged our rows, so they cannot be compared with the published ones, which have columns "
        "of their own. --metrics.protocol field uses Inception and VGG."
    )
    table = Table(rows, ours)
    sheets = {f"{name}: {labels[source]}": seeds[0].picture().read_bytes() for (name, source), seeds in groups.items()}
    sections = [
        Section(
            "Table 1",
            f"The {recipe.metrics.protocol} protocol: {FIELD_OUTPUTS} outputs for each unseen class, at "
            f"{as_published(recipe.generate.edit())}, against real images that were not references. {CAVEAT} "
            "Diversity is between all outputs of a class, so a copy of each "
            "reference scores well on it. The copy has fewer images, which raises its Fréchet distance: compare it by "
            "the kernel distance. Intervals are across seeds, where there are several.",
            table,
        ),
        Section("One-shot accuracy, kernel distance, precision and recall", table=Table(others, ours)),
        Section("Samples", sheets=sheets),
    ]
    return Findings([*summary, caveat], sections, table.files("table1"))
