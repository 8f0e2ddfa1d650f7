"""Config dataclasses to and from the plain values that JSON, YAML and flags give."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, get_args, get_type_hints

from hae.errors import HaeError

Config = TypeVar("Config")

# Of one part of a network. Even a network with no weights takes memory for each.
MOST_LAYERS = 256


def build(kind: type[Config], values: Mapping[str, Any], prefix: str = "") -> Config:
    """The inverse of `dataclasses.asdict`. An error names its field in full, as in `psp.steps`."""
    if not isinstance(values, Mapping):
        raise HaeError(f"{prefix.rstrip('.')} must hold settings, not {values!r}")
    hints = get_type_hints(kind)
    arguments = {}
    for name, value in values.items():
        if name not in hints:
            raise HaeError(f"{prefix}{name} is not a known option")
        if value is None and type(None) not in get_args(hints[name]):
            raise HaeError(f"{prefix}{name} needs a value")
        for section in (hints[name], *get_args(hints[name])):  # The latter where it is optional.
            if value is not None and isinstance(section, type) and is_dataclass(section):
                value = build(section, value, f"{prefix}{name}.")
        arguments[name] = tuple(value) if isinstance(value, list) else value
    try:
        return kind(**arguments)
    except HaeError as error:
        raise HaeError(f"{prefix}{error}") from None


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """A copy with some dotted settings replaced. Each section is checked once, with all of its changes."""
    changes = {}
    nested: dict[str, dict[str, Any]] = {}
    for dotted, value in settings.items():
        name, _, rest = dotted.partition(".")
        if rest:
            nested.setdefault(name, {})[rest] = value
        else:
            changes[name] = value
    for name, inner in nested.items():
        changes[name] = with_settings(getattr(config, name), inner)
    return replace(config, **changes)  # type: ignore[type-var]


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = list(value) if isinstance(value, tuple) else value
    return flat


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def part_of(whole: Any, kind: type[Config]) -> Config:
    """A dataclass whose fields are filled with another object's attributes of the same names."""
    return kind(**{field.name: getattr(whole, field.name) for field in fields(kind)})  # type: ignore[arg-type]
