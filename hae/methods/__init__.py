"""The generation methods, and how a caller's options choose among them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from hae.errors import require
from hae.methods import analogy, auto, geodesic, warp
from hae.methods.declaration import Declaration, Option

METHODS: dict[str, Declaration] = {
    "geodesic": geodesic.DECLARATION,
    "warp": warp.DECLARATION,
    "analogy": analogy.DECLARATION,
    "auto": auto.DECLARATION,
}
PAPERS_METHOD = "geodesic"


def is_builtin(source: object) -> bool:
    """Whether it names the model that needs no training. A folder of that name comes first."""
    return source == "builtin" and not Path("builtin").is_dir()


@dataclass(frozen=True)
class Edit:
    """A method, with values for its options."""

    method: str
    options: dict[str, float]

    def __str__(self) -> str:
        return in_words(self.options)


def in_words(options: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in options.items())


def declared_options() -> dict[str, Option]:
    """Methods may share an option."""
    return {option.name: option for declaration in METHODS.values() for option in declaration.options}


def taking(*options: str) -> list[str]:
    """The methods that take all of these options."""
    return [name for name, declaration in METHODS.items() if set(options) <= set(declaration.option_names)]


def with_mixed(names: Collection[str], among: Collection[str]) -> tuple[str, ...]:
    """The methods, and those `among` a model's that they mix."""
    mixes = any(METHODS[name].mixes for name in names)
    return tuple(n for n, each in METHODS.items() if n in names or (mixes and n in among and each.edits_pixels))


def require_method(name: object, setting: str = "method") -> None:
    require(name in list(METHODS), f"{setting} must be {' or '.join(map(repr, METHODS))}, not {name!r}")


def select(options: Collection[str], default: str, among: Collection[str]) -> str:
    """The default method if it takes the options, else the first that does, preferably of those `among`."""
    able = taking(*options)
    return min(able, key=lambda name: (name not in among, name != default), default=default)


def checked_edit(method: str, given: Mapping[str, float], defaults: Mapping[str, float]) -> Edit:
    require_method(method)
    require(
        method in taking(*given),
        f"the method {method!r} does not take {' with '.join(given)}: "
        + "; ".join(f"{name} takes {' and '.join(each.option_names) or 'no option'}" for name, each in METHODS.items()),
    )
    values = {}
    for option in METHODS[method].options:
        values[option.name] = given.get(option.name, defaults.get(option.name, option.default))
        require(isinstance(values[option.name], Real), f"{option.name} must be a number, not {values[option.name]!r}")
        option.check(values[option.name])
    return Edit(method, values)
