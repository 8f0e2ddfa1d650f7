"""The settings that a search draws, and the ranges that it draws them from."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from hae.configs import flatten, with_settings
from hae.errors import require
from hae.recipes.recipe import Recipe
from pipeline.cli.settings import varied
from pipeline.graph import STAGES
from sweeps.axes import Studied
from sweeps.edits import read_lists, require_distinct
from sweeps.execution.trials import Params

log = logging.getLogger(__name__)


def _is_range(values: tuple[Any, ...]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def _settings_of_stage(recipe: Recipe, stage: str) -> dict[str, Any]:
    return flatten(asdict(STAGES[stage].loop(recipe)))


def _checked(recipe: Recipe, stage: str, name: str, typed: str, values: list[Any]) -> tuple[Any, ...]:
    """The values as the setting `name` reads them. `typed` is the user's name for their list."""
    require(name != "steps", f"{typed} cannot be searched, as trials are compared at equal steps")
    require(len(values) <= 100, f"{typed} has over 100 values")
    recipes = [varied(recipe, {f"{stage}.{name}": value}, typed) for value in values]
    read = tuple(_settings_of_stage(changed, stage)[name] for changed in recipes)
    if _is_range(read):
        require(
            len(read) == 2 and (0 < read[0] < read[1] < math.inf or read[0] == read[1]),
            f"{typed} must be [least, most] with 0 < least < most, or one value twice, not {list(read)}",
        )
    else:
        require(all(isinstance(value, bool | str) for value in read), f"{typed} must list numbers, words or booleans")
        require_distinct(typed, read)
    return read


@dataclass(frozen=True)
class Space:
    """What is drawn for one training stage. Settings go by their names within that stage's section.

    Attributes:
        values: For each setting, [least, most] on a log scale, or its choices.
        conditions: The settings that are drawn only where another has a certain value.
    """

    stage: str
    values: Mapping[str, tuple[Any, ...]]
    conditions: Mapping[str, tuple[str, Any]]

    @classmethod
    def of(cls, recipe: Recipe, ranges: str) -> "Space":
        """The ranges that the recipe's default method declares, changed by the user's, which are YAML."""
        method = Studied(recipe)
        stage = method.trains
        prefix = f"{stage}."
        known = _settings_of_stage(recipe, stage)
        values = {name.removeprefix(prefix): ends for name, ends in method.implementation.search.items()}
        if not values:
            values["lr"] = (known["lr"] / 10, known["lr"] * 10)
        given = read_lists(ranges, "losses")
        # A full name comes last, and so outranks a short one.
        for typed in sorted(given, key=lambda typed: typed.startswith(prefix)):
            name = typed.removeprefix(prefix)
            if name in known:
                values[name] = _checked(recipe, stage, name, f"losses.{typed}", given[typed])
        conditions = {
            name.removeprefix(prefix): (other.removeprefix(prefix), value)
            for name, (other, value) in method.implementation.searched_if.items()
        }
        return cls(stage, values, conditions)

    @property
    def ranges(self) -> list[str]:
        """The settings that are numbers."""
        return [name for name, values in self.values.items() if _is_range(values)]

    @property
    def size(self) -> float:
        """How many different draws there are."""
        if any(self.values[name][0] != self.values[name][1] for name in self.ranges):
            return math.inf
        return math.prod(len(set(values)) for values in self.values.values())

    def _in_use(self, name: str, drawn: Params) -> bool:
        if name not in self.conditions:
            return True
        other, value = self.conditions[name]
        return drawn[other] == value

    def suggest(self, optuna_trial: Any) -> None:
        drawn: Params = {}
        for name, values in self.values.items():
            if not self._in_use(name, drawn):
                continue
            if _is_range(values):
                least, most = values
                draw = optuna_trial.suggest_int if isinstance(least, int) else optuna_trial.suggest_float
                drawn[name] = draw(name, least, most, log=least < most)
            else:
                drawn[name] = optuna_trial.suggest_categorical(name, values)

    def point_of(self, recipe: Recipe) -> Params | None:
        """The recipe's own values, if they lie in the space."""
        settings = _settings_of_stage(recipe, self.stage)
        point = {name: settings[name] for name in self.values if self._in_use(name, settings)}
        for name, value in point.items():
            values = self.values[name]
            inside = value is not None and values[0] <= value <= values[1] if _is_range(values) else value in values
            if not inside:
                return None
        return point

    def applied(self, recipe: Recipe, drawn: Params) -> Recipe:
        return with_settings(recipe, {f"{self.stage}.{name}": value for name, value in drawn.items()})


def warn_of_unread_ranges(recipe: Recipe, ranges: str) -> None:
    """A range for another method's stage is no error, as one YAML file may serve several. Any other name is."""
    method = Studied(recipe)
    settings = {name: _settings_of_stage(recipe, name) for name, stage in STAGES.items() if stage.train}
    for typed in read_lists(ranges, "losses"):
        stages = [stage for stage, known in settings.items() if typed.removeprefix(f"{stage}.") in known]
        require(stages, f"losses.{typed} is not a known option, nor a setting of {method.trains} to search")
        if method.trains not in stages:
            log.warning("losses.%s is not read, as the trials of %s train %s", typed, method.name, method.trains)
