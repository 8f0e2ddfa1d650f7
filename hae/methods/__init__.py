"""The table of methods, and how a caller's options choose among them."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hae.edits.options import Edit, Option
from hae.errors import require
from hae.iterables import by_unique_name
from hae.methods import analogy, auto, diffusion, geodesic, warp
from hae.methods.declaration import Declaration

METHODS: dict[str, Declaration] = {
    "geodesic": geodesic.DECLARATION,
    "warp": warp.DECLARATION,
    "analogy": analogy.DECLARATION,
    "diffusion": diffusion.DECLARATION,
    "auto": auto.DECLARATION,
}
PAPERS_METHOD = "geodesic"


def is_builtin(source: object) -> bool:
    """Whether it names the model that needs no training. A folder of that name comes first."""
    return source == "builtin" and not Path("builtin").is_dir()


def declared_options() -> dict[str, Option]:
    """Methods may share an option."""
    options = (option for declaration in METHODS.values() for option in declaration.options)
    return by_unique_name(((option.name, option) for option in options), "options")


def taking(*options: str) -> list[str]:
    """The methods that take all of these options."""
    return [name for name, declaration in METHODS.items() if set(options) <= set(declaration.option_names)]


def with_mixed(names: Collection[str], among: Collection[str]) -> tuple[str, ...]:
    """The methods, and those `among` a model's that they mix."""
    if any(METHODS[name].implementation.mixes for name in names):
        others = {name: METHODS[name].implementation for name in among}
        names = [*names, *(name for name, other in others.items() if other.mixable or other.drawings)]
    return tuple(name for name in METHODS if name in names)


def require_method(name: object, setting: str = "method") -> None:
    require(name in list(METHODS), f"{setting} must be {' or '.join(map(repr, METHODS))}, not {name!r}")


def select(options: Collection[str], default: str, among: Collection[str]) -> str:
    """The default method if it takes the options, else the first that does, preferably of those `among`."""
    able = taking(*options)
    return min(able, key=lambda name: (name not in among, name != default), default=default)


def checked_edit(method: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Edit:
    """The `given` options come before the stored `defaults`, and those before the declared ones."""
    require_method(method)
    require(
        method in taking(*given),
        f"the method {method!r} does not take {' with '.join(given)}: "
        + "; ".join(f"{name} takes {', '.join(each.option_names) or 'no option'}" for name, each in METHODS.items()),
    )
    options = METHODS[method].options
    values = {}
    for option in options:
        value = given.get(option.name, defaults.get(option.name, option.default))
        if value is not None:
            values[option.name] = option.checked(value)
    for option in options:
        if option.replaces and option.name in values:
            both = option.name in given and option.replaces in given
            require(not both, f"{option.name} takes the place of {option.replaces}: give only one of them")
            values.pop(option.name if option.replaces in given else option.replaces, None)
    return Edit(method, values)
