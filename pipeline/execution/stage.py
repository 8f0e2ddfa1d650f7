"""A stage, and the key that says when it must run again."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from hae import legacy
from hae.configs import flatten
from hae.networks.pretrained import Pretrained
from hae.recipes.recipe import Recipe
from hae.training.batches import LoopConfig
from pipeline.execution.job import Job, Training
from pipeline.store.artifacts import digest_of


def _none(_recipe: Recipe) -> tuple[str, ...]:
    return ()


@dataclass(frozen=True)
class Stage:
    """Either `run` or `train` does the work.

    Attributes:
        needs: The stages whose outputs it reads.
        sections: The parts of the recipe that it reads, besides the seed.
        networks: The pretrained networks that it reads.
        version: Raise it when a change of code must invalidate stored results.
        more_needs: Those that depend on the recipe, and `more_sections` likewise.
        caps_workers: Its batch is small, so it leaves spare workers idle where another stage would refuse them.
    """

    name: str
    needs: tuple[str, ...]
    sections: tuple[str, ...]
    run: Callable[[Job, Path], None] | None = None
    train: Callable[[Job], Training] | None = None
    networks: Callable[[Recipe], set[Pretrained]] = lambda _: set()
    version: int = 1
    more_needs: Callable[[Recipe], tuple[str, ...]] = _none
    more_sections: Callable[[Recipe], tuple[str, ...]] = _none
    caps_workers: bool = False

    def under(self, recipe: Recipe) -> "Stage":
        """With the further inputs that the recipe gives it."""
        return replace(self, needs=(*self.needs, *self.more_needs(recipe)), more_needs=_none)

    def inputs(self, recipe: Recipe) -> list[str]:
        return [*self.needs, *sorted(self.networks(recipe))]

    def loop(self, recipe: Recipe) -> LoopConfig:
        """A training stage's own section."""
        return getattr(recipe, self.name)

    def visible(self, recipe: Recipe) -> Recipe:
        """The recipe without the other sections, so that reading what the key does not cover fails at once."""
        visible = copy.copy(recipe)
        covered = {"seed", *self.sections, *self.more_sections(recipe)}
        if "generate" in covered:  # Where a key does not list the methods, the default method implies them.
            covered.add("methods")
        for field in fields(recipe):
            if field.name not in covered:
                object.__setattr__(visible, field.name, None)
        return visible

    def settings(self, recipe: Recipe) -> dict[str, Any]:
        """What the key covers of the recipe, under the names of the flags."""
        return settings_of(recipe, (*self.sections, *self.more_sections(recipe)))

    def key(self, recipe: Recipe, inputs: Mapping[str, str]) -> str:
        """`inputs` maps names to digests. Runs that differ only in length share what precedes the dash."""
        settings = legacy.pinned_settings(self.name, self.settings(recipe))
        return self._key(recipe, settings, legacy.keyed_inputs(self.name, inputs))

    def unpinned_key(self, recipe: Recipe, inputs: Mapping[str, str]) -> str:
        """The key with every setting as it is given, which is where an earlier release stored the result."""
        return self._key(recipe, self.settings(recipe), dict(inputs))

    def _key(self, recipe: Recipe, settings: dict[str, Any], inputs: dict[str, str]) -> str:
        length = ""
        if self.train and self.loop(recipe).extendable:
            length = f"-{settings.pop(f'{self.name}.steps')}"
        return digest_of([self.name, self.version, settings, inputs])[:16] + length


def settings_of(recipe: Recipe, sections: tuple[str, ...]) -> dict[str, Any]:
    """The seed and the sections' settings under their dotted names, as a key holds them."""
    covered = {name: value for name, value in asdict(recipe).items() if name in ("seed", *sections)}
    return legacy.keyed_settings(flatten(covered))
