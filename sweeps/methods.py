"""What the studies must know of each generation method."""

import logging
from dataclasses import dataclass, fields
from typing import Any

from hae.metrics.baselines import MAKERS, Maker
from hae.networks.pretrained import Pretrained
from hae.recipes.presets import Recipe
from pipeline.graph import MODEL_SECTIONS, STAGES, WARP, Stage, stages_for

# The metadata of a study's setting that only one method reads.
OF_GEODESIC, OF_WARP = {"method": "geodesic"}, {"method": "warp"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Method:
    """Its `recipe` arguments are of this method.

    Attributes:
        label: Its name in a table.
        dial: The option of `generate` that, as it falls, trades retention for diversity.
        shared: The stages that all its seeds and variants have in common.
        own: Those that each has for itself. The first trains.
        model: The stages, and `sections` the parts of the recipe, that its scored outputs depend on.
        makers: Itself, and its baselines.
    """

    label: str
    dial: str
    shared: tuple[str, ...]
    own: tuple[str, ...]
    model: tuple[str, ...]
    sections: tuple[str, ...]
    makers: tuple[Maker, ...]

    @property
    def trains(self) -> str:
        return self.own[0]

    def shared_stages(self, recipe: Recipe) -> list[Stage]:
        return stages_for(self.shared[-1], recipe)

    def stages(self, recipe: Recipe) -> list[Stage]:
        return stages_for(self.own[-1], recipe)

    def networks(self, recipe: Recipe) -> set[Pretrained]:
        """Those of a trial that trains it and scores it."""
        return recipe.metrics.networks | STAGES[self.trains].networks(recipe)


METHODS = {
    "geodesic": Method(
        label="HAE",
        dial="radius",
        shared=("data", "psp", "latents"),
        own=("hae",),
        model=("data", "psp", "hae"),
        sections=(*MODEL_SECTIONS, "metrics"),
        makers=MAKERS,
    ),
    "warp": Method(
        label="HAE (warp)",
        dial="keep",
        shared=("data",),
        own=WARP,
        model=("data", *WARP),
        sections=("data", *WARP, "generate", "metrics"),
        makers=tuple(maker for maker in MAKERS if maker != "inversion"),
    ),
}


def method_of(recipe: Recipe) -> Method:
    return METHODS[recipe.generate.method]


def is_warp(recipe: Recipe) -> bool:
    return recipe.generate.method == "warp"


def warn_of_unread(study: str, config: Any, recipe: Recipe) -> None:
    """It is no error, as one YAML file may serve both methods."""
    defaults, method = type(config)(), recipe.generate.method
    for each in fields(config):
        owner = each.metadata.get("method", method)
        if owner != method and getattr(config, each.name) != getattr(defaults, each.name):
            log.warning("%s.%s is read only with --method %s, and the method is %s", study, each.name, owner, method)
