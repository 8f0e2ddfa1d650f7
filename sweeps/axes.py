"""What a study varies and builds for a recipe's default method, from what that method declares."""

import logging
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from hae.methods import METHODS, PAPERS_METHOD, Edit, declared_options, with_mixed
from hae.networks.pretrained import Pretrained
from hae.recipes.recipe import Recipe
from pipeline.execution.stage import Stage
from pipeline.graph import STAGES, stages_for
from pipeline.methods import METHOD_STAGES, MethodStages, stages_of

log = logging.getLogger(__name__)


def of_option(name: str) -> dict[str, str]:
    """The metadata of a study's setting that lists values of an option of `generate`."""
    return {"option": name}


def of_stage(name: str) -> dict[str, str]:
    """The metadata of a study's setting that concerns one training stage."""
    return {"stage": name}


@dataclass(frozen=True)
class Studied:
    """The default method of a recipe."""

    recipe: Recipe

    @property
    def name(self) -> str:
        return self.recipe.generate.method

    @property
    def label(self) -> str:
        return "HAE" if self.name == PAPERS_METHOD else f"HAE ({self.name})"

    @property
    def stages(self) -> MethodStages:
        """With those of the methods that it mixes."""
        return stages_of(with_mixed([self.name], self.recipe.trained))

    @property
    def trains(self) -> str:
        return METHOD_STAGES[self.name].own[0]

    @property
    def calibrated(self) -> bool:
        """Whether a stage turns its options into a strength, which a trial that trains it must set directly."""
        return bool(self.stages.calibrates)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The stages, and `sections` the parts of the recipe, that its scored outputs depend on."""
        return ("data", *self.stages.model)

    @property
    def sections(self) -> tuple[str, ...]:
        return ("data", *self.stages.sections, "generate", "metrics")

    @property
    def networks(self) -> set[Pretrained]:
        """Those of a trial that trains it and scores it."""
        return self.recipe.metrics.networks | STAGES[self.trains].networks(self.recipe)

    def reads(self, setting: str) -> bool:
        """Whether its scores depend on a setting, such as `hae.lr`."""
        section, _, name = setting.partition(".")
        if section == "generate" and name in declared_options():
            return name in METHODS[self.name].option_names
        unscored = setting in ("generate.radii", "generate.size")
        return section in ("seed", *self.sections) and not unscored

    def up_to(self, stages: tuple[str, ...]) -> list[Stage]:
        wanted = {stage.name for name in stages for stage in stages_for(name, self.recipe)}
        return [stage for stage in stages_for("all", self.recipe) if stage.name in wanted]

    def axes(self, config: Any) -> dict[str, tuple[float, ...]]:
        """The values that a study's config lists for each of the method's options."""
        listed = {each.metadata.get("option"): getattr(config, each.name) for each in fields(config)}
        return {name: listed[name] for name in METHODS[self.name].option_names if name in listed}

    def grid(self, config: Any) -> list[Edit]:
        axes = self.axes(config)
        return [Edit(self.name, dict(zip(axes, values, strict=True))) for values in product(*axes.values())]

    def strengths(self, *more: float) -> list[Edit]:
        """A copy, and then every strength that a calibration would choose among."""
        return [Edit(self.name, {"strength": each}) for each in sorted({0.0, *self.recipe.calibrate.strengths, *more})]


def warn_of_unread(study: str, config: Any, recipe: Recipe) -> None:
    """It is no error, as one YAML file may serve several methods."""
    defaults, method = type(config)(), recipe.generate.method
    for each in fields(config):
        option, stage = each.metadata.get("option"), each.metadata.get("stage")
        readers = [m for m in METHODS if option in METHODS[m].option_names or stage in METHOD_STAGES[m].own]
        if readers and method not in readers and getattr(config, each.name) != getattr(defaults, each.name):
            only = " or ".join(readers)
            log.warning("%s.%s is read only with --method %s, and the method is %s", study, each.name, only, method)
