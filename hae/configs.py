"""Config dataclasses from the plain values that JSON, YAML and flags give."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_args, get_type_hints

from hae.errors import HaeError

Config = TypeVar("Config")


def build(kind: type[Config], values: Mapping[str, Any], prefix: str = "") -> Config:
    """The inverse of `dataclasses.asdict`. An error names its field in full, as in `psp.steps`."""
    hints, arguments = get_type_hints(kind), {}
    for name, value in values.items():
        if name not in hints:
            raise HaeError(f"{prefix}{name} is not a known option")
        if value is None and type(None) not in get_args(hints[name]):
            raise HaeError(f"{prefix}{name} needs a value")
        if is_dataclass(hints[name]):
            value = build(hints[name], value, f"{prefix}{name}.")
        arguments[name] = tuple(value) if isinstance(value, list) else value
    try:
        return kind(**arguments)
    except HaeError as error:
        raise HaeError(f"{prefix}{error}") from None
