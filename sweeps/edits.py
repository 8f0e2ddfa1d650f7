"""The edits that a study tries."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from hae.configs import with_settings
from hae.edits.options import Edit, Option, Value
from hae.errors import HaeError, require, require_between
from hae.methods import METHODS, declared_options, taking
from hae.recipes.recipe import Recipe
from pipeline.cli.settings import varied
from pipeline.cli.yaml_settings import read_settings

MOST_POINTS = 1000
# The options whose values a study's section may list under a short name.
SHORT_LISTS = {"radii": "radius", "steps": "step", "keeps": "keep"}
LIST_NAMES = {option: name for name, option in SHORT_LISTS.items()}
POINTS_IN_SPAN = 5

log = logging.getLogger(__name__)


def require_distinct(name: str, values: Sequence[object]) -> None:
    require(values, f"{name} needs at least one value")
    require(len(values) <= MOST_POINTS, f"{name} has over {MOST_POINTS} values")
    require(len(set(map(repr, values))) == len(values), f"{name} names a value twice: {list(values)}")


def require_values_of(option: str, name: str, values: Sequence[float]) -> None:
    """The setting `name` lists values of an option of `generate`."""
    require_distinct(name, values)
    for value in values:
        require(math.isfinite(value), f"{name} must be finite, not {value}")
        try:
            declared_options()[option].check(value)
        except HaeError as error:
            raise HaeError(str(error).replace(option, name, 1)) from None


def read_lists(text: str, title: str) -> dict[str, list[Any]]:
    """Dotted settings, each with the values to try, from YAML."""
    lists = read_settings(text.encode(), title)
    for name, values in lists.items():
        require(isinstance(values, list) and values, f"{title} needs a list in [brackets] for {name}")
        require(len(values) <= MOST_POINTS, f"{title} has over {MOST_POINTS} values for {name}")
    return lists


def _across(option: Option) -> tuple[Value, ...]:
    """An option's choices, or evenly spaced values over the span of its slider."""
    if option.kind is bool:
        return (True, False)
    if option.kind is str:
        return option.choices
    low, high = option.span
    spaced = [low + (high - low) * place / (POINTS_IN_SPAN - 1) for place in range(POINTS_IN_SPAN)]
    return tuple(sorted(set(map(round, spaced))) if option.kind is int else spaced)


def with_edit(recipe: Recipe, options: dict[str, Any]) -> Recipe:
    """The recipe with other stored defaults for some options of `generate`."""
    return with_settings(recipe, {f"generate.{name}": value for name, value in options.items()})


def edits_of(method: str, axes: dict[str, tuple[Any, ...]]) -> list[Edit]:
    return [Edit(method, dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


@dataclass(frozen=True)
class OptionLists:
    """The values that a study tries for a method's options. A subclass may add fields from SHORT_LISTS.

    Args:
        values: Any options, as in {generate.strength: [0.4, 0.7]}. They take the place of the other lists.
    """

    # Text, as jsonargparse would take a mapping here for a class to import.
    values: str = "{}"

    def __post_init__(self) -> None:
        for name, values in self._short_lists().items():
            require_values_of(SHORT_LISTS[name], name, values)

    def _short_lists(self) -> dict[str, tuple[float, ...]]:
        return {name: getattr(self, name) for name in SHORT_LISTS if hasattr(self, name)}

    def axes(self, recipe: Recipe, study: str) -> dict[str, tuple[Any, ...]]:
        """The values of each option that is varied for the recipe's default method. It raises for a wrong one."""
        method = recipe.generate.method
        options = METHODS[method].options
        require(options, f"{study} varies a method's options, and {method} has none")
        axes = self._named_axes(recipe, f"{study}.values") or {
            SHORT_LISTS[name]: values
            for name, values in self._short_lists().items()
            if method in taking(SHORT_LISTS[name])
        }
        if not axes:
            axes = {options[0].name: _across(options[0])}
        for option in options:
            require(
                option.replaces not in axes or not (option.name in axes or option.name in recipe.generate.options),
                f"{study} cannot vary generate.{option.replaces} while generate.{option.name} takes its place",
            )
        count = math.prod(map(len, axes.values()))
        require(count <= MOST_POINTS, f"{study} would try {count:,} edits, and the limit is {MOST_POINTS}")
        return axes

    def _named_axes(self, recipe: Recipe, title: str) -> dict[str, tuple[Any, ...]]:
        method = recipe.generate.method
        allowed = [f"generate.{name}" for name in METHODS[method].option_names]
        axes = {}
        for setting, values in read_lists(self.values, title).items():
            require(None not in values, f"{title} needs a value in place of null for {setting}")
            require(
                setting in allowed,
                f"{title}: {method} takes {', '.join(allowed)}, not {setting}. The grid study varies any setting",
            )
            option = setting.removeprefix("generate.")
            axes[option] = tuple(varied(recipe, {setting: value}, title).generate.options[option] for value in values)
            require_distinct(f"{title}: {setting}", axes[option])
        return axes

    def warn_of_unread(self, recipe: Recipe, study: str) -> None:
        """A list for another method is no error, as one YAML file may serve several."""
        defaults = type(self)()
        method = recipe.generate.method
        for name, values in self._short_lists().items():
            if values == getattr(defaults, name):
                continue
            readers = taking(SHORT_LISTS[name])
            if method not in readers:
                message = "%s.%s is read only with --method %s, and the method is %s"
                log.warning(message, study, name, " or ".join(readers), method)
            elif read_lists(self.values, f"{study}.values"):
                log.warning("%s.%s is not read, as %s.values takes its place", study, name, study)


@dataclass(frozen=True)
class EditGrid(OptionLists):
    """Edits to choose among, on the validation classes.

    Args:
        radii: Values of generate.radius, each of which is tried with each step.
        steps: Values of generate.step.
        retention: The share of outputs that must keep their class. The most diverse edit that reaches it is chosen.
            By default generate.keep times the references' own, and 0.5 for a method that takes no `keep`.
    """

    radii: tuple[float, ...] = (6.21, 6.0, 5.75, 5.5, 5.0, 4.5, 4.0)
    steps: tuple[float, ...] = (6.0, 7.0, 8.0, 9.0)
    retention: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(0, 1, retention=self.retention or 0)
