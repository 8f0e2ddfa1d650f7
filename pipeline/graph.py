"""The stages, and what each depends on."""

from collections.abc import Mapping
from functools import partial

from hae.recipes.recipe import Recipe
from pipeline.execution.job import ORIGIN
from pipeline.execution.stage import Stage
from pipeline.methods import METHOD_STAGES, captions, model_sections, model_stages
from pipeline.stages import classify, data, disentangle, final, generate, metrics, report
from pipeline.stages.geodesic import geometry
from pipeline.store.artifacts import Artifact


def skipped(recipe: Recipe) -> list[str]:
    """The stages that --from makes needless. With an imported autoencoder, `hae` only embeds the seen images."""
    networks = {"stylegan2": "generator", "psp": "encoder", "latents": "autoencoder"}
    return [stage for stage, network in networks.items() if recipe.keeps(network)]


def with_skipped(recipe: Recipe, known: Mapping[str, Artifact]) -> dict[str, Artifact]:
    """The imported networks stand for the skipped stages' results."""
    return dict(known) | {stage: known[ORIGIN] for stage in skipped(recipe) if ORIGIN in known}


# A stage that loads the model, and so reads whatever the recipe's methods do.
_with_model = partial(Stage, more_needs=model_stages, more_sections=model_sections)

STAGES = {
    stage.name: stage
    for stage in (
        Stage("data", (), ("data",), run=data.run, networks=data.networks),
        *(stage for method in METHOD_STAGES.values() for stage in method.stages),
        _with_model("generate", ("data",), ("data", "generate"), run=generate.run),
        _with_model(
            "metrics",
            ("data", "generate"),
            ("data", "generate", "metrics"),
            run=metrics.run,
            networks=lambda recipe: recipe.metrics.networks,
            version=3,
        ),
        _with_model(
            "classify", ("data",), ("data", "generate", "classify"), run=classify.run, networks=lambda _: {"resnet18"}
        ),
        _with_model(
            "report",
            ("data", "generate", "metrics", "classify"),
            ("data", "generate", "metrics", "classify", "report", "origin"),
            run=report.run,
            version=4,
            more_needs=lambda recipe: tuple(dict.fromkeys([*model_stages(recipe), *captions(recipe)])),
        ),
    )
}


# Those of `all`, and those that are built only when they are asked for.
EVERY_STAGE = STAGES | {
    stage.name: stage
    for stage in (
        Stage(
            "geometry",
            ("data", "psp", "hae"),
            ("data", "stylegan2", "psp", "hae", "generate", "survey"),
            run=geometry.run,
            networks=lambda recipe: {"resnet18"} if recipe.survey.perceptual else set(),
        ),
        Stage("disentangle", ("data",), ("disentangle",), train=disentangle.train),
    )
}


def stages_for(target: str, recipe: Recipe) -> list[Stage]:
    """A stage with all that it depends on, or `all`, in an order in which they can run."""
    stages = [stage.under(recipe) for stage in EVERY_STAGE.values()]
    wanted = {"report" if target == "all" else target}
    for stage in reversed(stages):
        if stage.name in wanted:
            wanted |= set(stage.needs)
    return [stage for stage in stages if stage.name in wanted - set(skipped(recipe))]


FINAL = _with_model("final", ("data", "report"), ("data", "generate"), run=final.run)
# No class is left to measure these on, so they stay those of the run that chose the settings.
CHOSEN = (*(name for method in METHOD_STAGES.values() for name in method.calibrates), "report")


def final_stages(recipe: Recipe) -> list[Stage]:
    """What --final builds after `all`, from every class."""
    last = [stage for name in recipe.trained for stage in METHOD_STAGES[name].learns]
    trained = {"data"} | {stage.name for name in last for stage in stages_for(name, recipe)}
    return [*(stage for stage in stages_for("all", recipe) if stage.name in trained), FINAL.under(recipe)]
