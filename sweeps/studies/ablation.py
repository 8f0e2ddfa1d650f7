"""`ablation`: the ball against its alternatives (Table 2, Figs. 11 and 12), on one generator and encoder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import torch

from hae.configs import with_settings
from hae.data.parents import read_parents
from hae.data.table import Shards
from hae.errors import HaeError, require, require_between
from hae.figures.sections import Section
from hae.methods.geodesic import figures
from hae.methods.geodesic.networks.autoencoder import AutoencoderConfig
from hae.methods.geodesic.survey import page as geometry_page
from hae.methods.geodesic.survey import stage as geometry
from hae.methods.geodesic.training.autoencoder import partner_items
from hae.metrics.references import reference_rows
from hae.model import Model
from hae.recipes.recipe import Recipe
from pipeline.cli.options import Options
from pipeline.execution.job import StoreJob
from pipeline.graph import EVERY_STAGE, stages_for
from pipeline.models import load_model
from sweeps.aim import Aim
from sweeps.axes import Studied
from sweeps.edits import require_distinct, require_values_of, with_edit
from sweeps.execution.measuring import dataset_of, model_of, trace, with_trained
from sweeps.execution.trials import Outcome, Params, Result, Trial, finished
from sweeps.results import published
from sweeps.results.findings import Findings
from sweeps.results.front import crosses, point, variety_at
from sweeps.studies import ablation_hierarchy
from sweeps.studies.ablation_findings import SIZES, VARIETY, Comparison, by_variant

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep

log = logging.getLogger(__name__)

Variant = Literal["hyperbolic", "euclidean", "truncation", "no_hyperbolic_loss"]
LABELS = {
    "hyperbolic": "Hyperbolic",
    "euclidean": "Euclidean",
    "truncation": "W+ truncation",
    "no_hyperbolic_loss": "No hyperbolic loss",
}


@dataclass(frozen=True)
class AblationConfig:
    """What is compared. Every variant gets the same edits, so nothing is chosen.

    The first five settings are for `geodesic`.

    Args:
        variants: `truncation` edits W+ about its mean, with no autoencoder. `no_hyperbolic_loss` sets lambda3 to 0.
        curvatures: Each adds a hyperbolic variant whose curvature is minus this.
        ball_sizes: Each adds a hyperbolic variant whose ball has this many dimensions.
        radii: Tried at generate.step, beside generate.radius, to trace retention against diversity.
        parents: A CSV file whose lines give a class and its parent class. The ball is then tested against those.
        parts: For another method: settings of its training stage, each of which is 0 in one variant. By default
            those that the method declares.
        strength: For another method: that of the table. The curve has calibrate.strengths too.
        retention: Where along that curve the variants' diversities are compared. By default 0.5 for `geodesic`,
            and otherwise generate.keep times the references' own.
        seeds: Models of each variant, each with its own references too.
    """

    variants: tuple[Variant, ...] = get_args(Variant)
    curvatures: tuple[float, ...] = ()
    ball_sizes: tuple[int, ...] = ()
    radii: tuple[float, ...] = (6.21, 5.75, 5.25, 4.75)
    parts: tuple[str, ...] = ()
    strength: float = 0.7
    retention: float | None = None
    seeds: int = 3
    parents: str | None = None

    def __post_init__(self) -> None:
        for name in ("variants", "curvatures", "ball_sizes", "parts"):
            if name == "variants" or getattr(self, name):
                require_distinct(name, getattr(self, name))
        require(all(3 <= size <= 8192 for size in self.ball_sizes), "ball_sizes must be between 3 and 8192")
        require_values_of("radius", "radii", self.radii)
        require(0 < self.strength <= 4, f"strength must be above 0 and at most 4, not {self.strength}")
        require_between(0, 1, retention=self.retention or 0)
        require_between(1, 100, seeds=self.seeds)

    def warn_of_unread(self, method: str, *unread: str) -> None:
        """A setting for another method is no error, as one YAML file may serve several."""
        for name in unread:
            if getattr(self, name) != getattr(AblationConfig(), name):
                log.warning("ablation.%s is not read, as the method is %s", name, method)


def _resized(network: AutoencoderConfig, size: int) -> AutoencoderConfig:
    """The branches keep their shares of the ball. A hidden layer grows where it is under twice its branch's share."""
    medium, fine = (max(size * widths[-1] // network.dim, 1) for widths in network.branches[1:])
    coarse, medium_widths, fine_widths = (
        (*(max(hidden, 2 * share) for hidden in widths[:-1]), share)
        for widths, share in zip(network.branches, (size - medium - fine, medium, fine), strict=True)
    )
    return replace(network, coarse=coarse, medium=medium_widths, fine=fine_widths)


def variants(recipe: Recipe, config: AblationConfig) -> dict[str, tuple[Params, Recipe]]:
    """Each variant's parameters and recipe, by its label. It raises if one of them is not a valid recipe."""
    ball = replace(recipe.hae.network, geometry="hyperbolic")

    def variant_of(variant: Variant, network: AutoencoderConfig) -> tuple[Params, Recipe]:
        lambda3 = 0.0 if variant == "no_hyperbolic_loss" else recipe.hae.lambda3
        params = {"variant": variant, "curvature": network.curvature, "ball_size": network.dim}
        return params, with_settings(recipe, {"hae.network": network, "hae.lambda3": lambda3})

    networks = {"euclidean": replace(ball, geometry="euclidean"), "truncation": recipe.hae.network}
    compared = {LABELS[variant]: variant_of(variant, networks.get(variant, ball)) for variant in config.variants}
    try:
        more = {f"Curvature -{c:g}": variant_of("hyperbolic", replace(ball, curvature=c)) for c in config.curvatures}
        more |= {f"{size} dimensions": variant_of("hyperbolic", _resized(ball, size)) for size in config.ball_sizes}
    except HaeError as error:
        raise HaeError(f"ablation.curvatures or ablation.ball_sizes: {error}") from None
    asked_for = [params for params, _ in compared.values()]
    return compared | {label: (params, varied) for label, (params, varied) in more.items() if params not in asked_for}


def check(options: Options, config: AblationConfig) -> None:
    variants(options.recipe, config)
    config.warn_of_unread(options.recipe.generate.method, "parts", "strength")


def _truncation(job: StoreJob) -> Model:
    latents = Shards(job.input("latents") / "w_plus")
    seen = latents.read(partner_items(len(latents), job.config.seed))
    model = load_model(job, [job.config.generate.method])
    model.geodesic.truncate(seen)
    return model


def _model(trial: Trial, variant: Variant) -> Model:
    return _truncation(trial.job) if variant == "truncation" else model_of(with_trained(trial, "hae"))


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    job = trial.job
    recipe = job.config
    edit = recipe.generate
    model = _model(trial, trial.params["variant"])
    radii = sorted({edit.radius, *trial.settings["radii"]}, reverse=True)
    edits = [with_edit(recipe, {"radius": radius}).generate.edit() for radius in radii]
    curve, grids = trace(job, model, "unseen", edits)
    points = [point(row, recipe.metrics.names) for row in curve]
    retention = trial.settings["retention"]
    variety = {VARIETY: variety_at(points, retention)} if crosses(points, retention) else {}

    data = dataset_of(job)
    default = radii.index(edit.radius)
    ends = data.pixels(torch.cat([reference_rows(data, name, 1, recipe.seed) for name in data.scored("unseen")[:2]]))
    steps = sorted({max(edit.step + more, 0) for more in (-1, 0, 1)})
    pictures = {
        "samples": grids[default],
        "interpolations": figures.interpolations(model.geodesic, ends, radii),
        "perturbations": figures.perturbations(model.geodesic, ends[0], radii, steps, recipe.seed),
    }
    return Outcome(curve[default] | variety, pictures, curve)


def _survey(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    job = with_trained(trial, "hae")
    survey, picture = geometry.survey(job, model_of(job).geodesic)
    measures = survey["spaces"]["ball" if survey["hyperbolic"] else "tangent"]
    values = {name: measure["estimate"][0] for name, measure in measures.items()}
    return Outcome(values, {"samples": picture}, details=survey)


def _hierarchy(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    return ablation_hierarchy.measure(trial.job, _model(trial, trial.params["hierarchy"]).geodesic, trial.settings)


def _geometry(results: list[Result]) -> tuple[list[Section], dict[str, bytes]]:
    """The `geometry` stage's sections and tables, for the ball and the Euclidean model together."""
    if not results:
        return [], {}
    surveys = {LABELS[result.params["survey"]]: result.details() for result in results}
    pictures = {LABELS[result.params["survey"]]: result.picture().read_bytes() for result in results}
    verdicts = " ".join(f"{label}: {' '.join(geometry_page.summary(survey))}" for label, survey in surveys.items())
    files = geometry_page.spaces_table(surveys).files("spaces") | geometry_page.paths_table(surveys).files("paths")
    return [Section("Geometry, at the first seed", verdicts), *geometry_page.sections(surveys, pictures)], files


def run(sweep: "Sweep", config: AblationConfig) -> Findings:
    parents = read_parents(Path(config.parents), sweep.source.roles) if config.parents else {}
    recipe = sweep.recipe
    names = recipe.metrics.names
    built = sweep.build(stages_for("hae", recipe))
    inputs = {name: built[name] for name in ("data", "psp", "latents", "hae")}
    networks = recipe.metrics.networks | {recipe.hae.perceptual}
    compared = variants(recipe, config)
    aim = Aim.of(config.retention, recipe.generate)
    covered = Studied(recipe).sections
    settings = {"radii": config.radii, "retention": aim.retention}
    trials = [
        Trial(
            "ablation",
            params | {"seed": seed},
            sweep.job(replace(varied, seed=seed), inputs, networks),
            _work,
            settings,
            covered,
        )
        for seed in range(recipe.seed, recipe.seed + config.seeds)
        for params, varied in compared.values()
    ]
    surveyed = networks | EVERY_STAGE["geometry"].networks(recipe)
    surveys = [
        Trial(
            "ablation_survey",
            {"survey": v},
            sweep.job(compared[LABELS[v]][1], inputs, surveyed),
            _survey,
            {},
            (*covered[:-1], "survey"),
        )
        for v in config.variants
        if v in ("hyperbolic", "euclidean")
    ]
    hierarchies = [
        replace(
            trial,
            name="ablation_hierarchy",
            params={"hierarchy": variant, "seed": trial.params["seed"]},
            work=_hierarchy,
            settings=parents,
        )
        for trial in trials
        for variant in config.variants
        if parents and trial.params == compared[LABELS[variant]][0] | {"seed": trial.params["seed"]}
    ]
    every = sweep.run([*trials, *surveys, *hierarchies], [VARIETY, *names.values()])
    results = [result for result in every if "variant" in result.params]
    surveyed_results = [result for result in every if "survey" in result.params]
    tested = [result for result in every if "hierarchy" in result.params]
    more_sections, more_files = _geometry(finished(surveyed_results))
    hierarchy = ablation_hierarchy.findings({LABELS[v]: finished(tested, hierarchy=v) for v in config.variants})
    comparison = Comparison(by_variant(results, compared), LABELS["hyperbolic"], "radius", names, aim)
    sections = [
        Section(
            "Table 2",
            f"At {recipe.generate.edit()}, {SIZES.format(**finished(results)[0].values)}"
            f"{VARIETY} is the diversity where retention falls to {aim} as the radius shrinks. "
            "Where a seed's curve does not cross that, change ablation.retention or ablation.radii. Intervals are "
            "across seeds, where there are several.",
            comparison.table(),
        ),
        *comparison.sections(),
        *hierarchy.sections,
        Section("The published Table 2", "Compare it only under the field's protocol and scale.", published.table_2()),
        Section(
            "Interpolation (Fig. 11)",
            "Truncation's ψ is the radius over 6.2126.",
            sheets=comparison.figures("interpolations"),
        ),
        Section("Perturbation (Fig. 12)", sheets=comparison.figures("perturbations")),
        *more_sections,
        Section("Every radius", table=comparison.every_edit(), folded=True),
    ]
    files = (
        comparison.table().files("table2")
        | comparison.every_edit().files("radii")
        | comparison.claims().files("claims")
    )
    return Findings(comparison.summary() + hierarchy.summary, sections, files | more_files | hierarchy.files)
