"""The method that a study works on, and the stages and settings that its scores depend on."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from hae.configs import with_settings
from hae.edits.options import Edit
from hae.methods import METHODS, PAPERS_METHOD, declared_options, with_mixed
from hae.methods.implementation import Implementation
from hae.networks.pretrained import Pretrained
from hae.recipes.recipe import Recipe
from hae.training.job import ORIGIN
from hae.training.stage import Stage
from pipeline.graph import STAGES, skipped, stages_for


def focused_on(recipe: Recipe, method: str) -> Recipe:
    """The recipe with a method as its default, and without the methods that this one does not need."""
    methods = recipe.methods if recipe.origin else with_mixed([method], recipe.methods)
    return with_settings(recipe, {"methods": methods, "generate.method": method})


def _distinct(names: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(names)))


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
    def implementation(self) -> Implementation:
        return METHODS[self.name].implementation

    @property
    def _with_mixed(self) -> list[Implementation]:
        return [METHODS[name].implementation for name in with_mixed([self.name], self.recipe.trained)]

    @property
    def own(self) -> tuple[str, ...]:
        """The stages that each seed or variant builds for itself, with those of the methods that it mixes."""
        named = _distinct(method.named(role) for role in ("learns", "calibrates") for method in self._with_mixed)
        return tuple(name for name in named if name not in skipped(self.recipe))

    @property
    def shared(self) -> tuple[str, ...]:
        """The earlier stages that those and the model read, which all seeds and variants have in common."""
        read = _distinct([self.inputs, *(STAGES[name].needs for name in self.own)])
        return tuple(name for name in read if name not in self.own)

    @property
    def trains(self) -> str:
        """The first of the method's own stages. Empty for a method that has none, or that --from brings whole."""
        return next((name for name in self.implementation.named("learns", "calibrates") if name in self.own), "")

    @property
    def fine_tunes(self) -> bool:
        """Whether one of its own stages reads the networks of --init."""
        return any(ORIGIN in STAGES[name].under(self.recipe).needs for name in self.own)

    @property
    def has_losses(self) -> bool:
        return bool(self.trains and STAGES[self.trains].train)

    @property
    def calibrated(self) -> bool:
        """Whether a stage turns its options into a strength, which a trial that trains it must set directly."""
        return any(method.named("calibrates") for method in self._with_mixed)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The stages, and `sections` the parts of the recipe, that its scored outputs depend on."""
        return ("data", *_distinct(method.model_stages for method in self._with_mixed))

    @property
    def model_sections(self) -> tuple[str, ...]:
        return _distinct(method.sections for method in self._with_mixed)

    @property
    def sections(self) -> tuple[str, ...]:
        return ("data", *self.model_sections, "generate", "metrics")

    @property
    def networks(self) -> set[Pretrained]:
        """The pretrained networks of a trial that trains the method and scores it."""
        training = STAGES[self.trains].networks(self.recipe) if self.trains else set()
        return training | self.recipe.metrics.networks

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

    def strengths(self, *more: float) -> list[Edit]:
        """A copy, and then every strength that a calibration would choose among."""
        return [
            Edit(self.name, {"strength": strength})
            for strength in sorted({0.0, *self.recipe.calibrate.strengths, *more})
        ]
