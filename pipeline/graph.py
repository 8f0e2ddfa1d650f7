"""The stages, and what each depends on."""

from collections.abc import Mapping

from hae.geometry.disentangling import stage as disentangle
from hae.iterables import by_unique_name
from hae.methods import METHODS
from hae.recipes.recipe import Recipe
from hae.training.job import ORIGIN
from hae.training.stage import Stage
from pipeline.stages import classify, data, final, generate, metrics, report
from pipeline.store.artifacts import Artifact

_METHOD_STAGES = [stage for declaration in METHODS.values() for stage in declaration.implementation.stages]
_SCORING_STAGES: list[Stage] = [generate.STAGE, metrics.STAGE, classify.STAGE, report.STAGE]

# Each comes after those that it needs.
_ORDERED: tuple[Stage, ...] = (data.STAGE, *_METHOD_STAGES, *_SCORING_STAGES, disentangle.STAGE)
EVERY_STAGE = by_unique_name(((stage.name, stage) for stage in _ORDERED), "stages")
# Those that `all` may build.
STAGES = {name: stage for name, stage in EVERY_STAGE.items() if stage.role != "optional"}
# Those outside `all` that a user may ask for.
EXTRA = tuple(name for name, stage in EVERY_STAGE.items() if stage.summary)
FINAL = final.STAGE
# With --final no class is left to measure these on, so they stay those of the run that chose the settings.
CHOSEN = (*(name for name, stage in STAGES.items() if stage.role == "calibrates"), "report")


def skipped(recipe: Recipe) -> list[str]:
    """The stages that --from makes needless."""
    kept = recipe.origin.kept if recipe.origin else ()
    return [name for name, stage in STAGES.items() if stage.skipped_by in kept]


def with_skipped(recipe: Recipe, known: Mapping[str, Artifact]) -> dict[str, Artifact]:
    """The imported networks stand for the skipped stages' results."""
    return dict(known) | {stage: known[ORIGIN] for stage in skipped(recipe) if ORIGIN in known}


def stages_for(target: str, recipe: Recipe) -> list[Stage]:
    """A stage with all that it depends on, or `all`, in an order in which they can run."""
    wanted = {"report" if target == "all" else target}
    stages = []
    for name in reversed(EVERY_STAGE):
        if name in wanted:
            stages.append(EVERY_STAGE[name].under(recipe))
            wanted.update(stages[-1].needs)
    return [stage for stage in reversed(stages) if stage.name not in skipped(recipe)]


def final_stages(recipe: Recipe) -> list[Stage]:
    """What --final builds after `all`, from every class."""
    last = [stage for method in recipe.model.values() for stage in method.implementation.named("learns")]
    trained = {"data"} | {stage.name for name in last for stage in stages_for(name, recipe)}
    return [*(stage for stage in stages_for("all", recipe) if stage.name in trained), FINAL.under(recipe)]
