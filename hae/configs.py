"""Config dataclasses to and from the plain values that JSON, YAML and flags give."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_args, get_type_hints

from hae.errors import HaeError

Config = TypeVar("Config")

# The metadata of a setting that is newer than stored results, and whose default keeps the old behaviour.
ADDED = {"added": True}
# Of one part of a network. Even a network with no weights takes memory for each.
MOST_LAYERS = 256


def stored_values(config: Any) -> dict[str, Any]:
    """As `dataclasses.asdict`, without an `ADDED` setting at its default, so that old keys and digests hold."""
    values = {f: getattr(config, f.name) for f in fields(config)}
    return {
        f.name: stored_values(value) if is_dataclass(value) else value
        for f, value in values.items()
        if not (f.metadata == ADDED and value == f.default)
    }


def build(kind: type[Config], values: Mapping[str, Any], prefix: str = "") -> Config:
    """The inverse of `dataclasses.asdict`. An error names its field in full, as in `psp.steps`."""
    if not isinstance(values, Mapping):
        raise HaeError(f"{prefix.rstrip('.')} must hold settings, not {values!r}")
    hints, arguments = get_type_hints(kind), {}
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


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = list(value) if isinstance(value, tuple) else value
    return flat
