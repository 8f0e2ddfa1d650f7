"""`sampling`: radius against step, on one trained model."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hae.presets import Recipe
from hae.sampling import Sampling
from pipeline.graph import stages_for
from pipeline.sections import Cell, Section, Table
from sweeps import plots
from sweeps.findings import MAKER_LABELS, Findings, estimates, recipe_yaml
from sweeps.front import EditGrid, front, point, recommend
from sweeps.measuring import flat_scores, measure, model_of
from sweeps.trials import Outcome, Trial, finished

if TYPE_CHECKING:
    from sweeps.sweep import Sweep


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    values, picture = measure(trial.job, model_of(trial.job), trial.settings["role"], Sampling(**trial.params))
    return Outcome(values, {"samples": picture})


def with_edit(recipe: Recipe, radius: float, step: float) -> Recipe:
    return replace(recipe, generate=replace(recipe.generate, radius=radius, step=step))


def advice(values: Mapping[str, float], names: Mapping[str, str], retention: float) -> str:
    """Of the chosen edit's validation scores."""
    kept, variety = point(values, names)
    if kept < retention:
        return f"No edit reaches a validation retention of {retention:g}. This comes nearest, at {kept:.3f}."
    return (
        f"Of the edits with a retention of {retention:g} or more on the validation classes, it is the most diverse: "
        f"retention {kept:.3f}, diversity {variety:.3f}."
    )


def unseen_section(first: dict[str, dict[str, float]], scores: dict[str, Any], names: Mapping[str, str]) -> Section:
    """The `first` rows, and then the baselines of the `metrics` stage's `scores` for the unseen classes."""
    rows = first | {MAKER_LABELS[maker]: flat_scores(s) for maker, s in scores["scores"].items() if maker != "hae"}
    table: list[dict[str, Cell]] = [
        {"Outputs": label, **estimates(values, list(names.values())), "Images": str(values["images"])}
        for label, values in rows.items()
    ]
    sizes = (
        f"{scores['classes']} classes, {scores['references']} references and {scores['real_images']} other real images"
    )
    return Section("On the unseen classes", f"These took no part in the choice: {sizes}.", Table(table, [0]))


def run(sweep: "Sweep", config: EditGrid) -> Findings:
    recipe, names, built = sweep.recipe, sweep.recipe.metrics.names, sweep.build(stages_for("metrics", sweep.recipe))
    scores = json.loads((sweep.lease.store.fetch(built["metrics"]) / "scores.json").read_text())
    job = sweep.job(recipe, {name: built[name] for name in ("data", "psp", "hae")}, recipe.metrics.networks)

    def trial(radius: float, step: float, role: str) -> Trial:
        own = replace(job, recipe=with_edit(recipe, radius, step))
        return Trial({"radius": radius, "step": step}, own, _work, {"role": role})

    trials = [trial(edit.radius, edit.step, "validation") for edit in config.edits]
    results = finished(sweep.run(trials, list(names.values())))
    points = [point(result.values, names) for result in results]
    best = results[recommend(points, config.retention)]
    radius, step = best.params["radius"], best.params["step"]

    default = f"The recipe's own: radius {recipe.generate.radius:g}, step {recipe.generate.step:g}"
    before = checked = flat_scores(scores["unseen"]["scores"]["hae"])
    if sweep.apply:
        checked = flat_scores(sweep.register(with_edit(recipe, radius, step))["unseen"]["scores"]["hae"])
    elif with_edit(recipe, radius, step) != recipe:
        checked = sweep.run([trial(radius, step, "unseen")], None)[0].values
    unseen = {f"Recommended: {best.label}": checked, default: before}

    cells = {(r.params["radius"], r.params["step"]): r.values for r in results}
    short = {f"{radius:g} / {step:g}": at for (radius, step), at in zip(cells, points, strict=True)}
    baselines = {MAKER_LABELS[m]: point(s, names) for m, s in scores["validation"]["scores"].items() if m != "hae"}
    on_front = front(points)

    def grids(places: list[int]) -> dict[str, bytes]:
        caption = "{}: retention {:.3f}, diversity {:.3f}".format
        return {caption(results[p].label, *points[p]): results[p].picture().read_bytes() for p in places}

    shown = [names[kind] for kind in ("retention", "diversity", "frechet")]
    every: list[dict[str, Cell]] = [{"Edit": r.label, **estimates(r.values, list(names.values()))} for r in results]
    summary = [f"Recommended: radius {radius:g}, step {step:g}. {advice(best.values, names, config.retention)}"]
    if not sweep.apply:
        summary.append("--apply registers a version of the model with that as its default.")
    sections = [
        Section(
            "Radius against step",
            "On {classes} validation classes: {images} outputs of {references} references, against {real_images} real "
            "images. Darker is better, and the frame marks the recommendation.".format(**best.values),
            plot=plots.heat_maps(config.radii, config.steps, cells, shown, (radius, step)),
        ),
        Section(
            "Retention against diversity",
            "The line joins the edits that no other beats on both, labelled radius / step. Their samples follow.",
            plot=plots.trade_off(short, f"{radius:g} / {step:g}", baselines, names, config.retention),
            sheets=grids(on_front),
        ),
        unseen_section(unseen, scores["unseen"], names),
        Section(
            "Every edit's validation scores, and the other samples",
            table=Table(every, [results.index(best)]),
            sheets=grids([place for place in range(len(results)) if place not in on_front]),
            folded=True,
        ),
    ]
    return Findings(summary, sections, {"best.yaml": recipe_yaml(with_edit(recipe, radius, step))})
