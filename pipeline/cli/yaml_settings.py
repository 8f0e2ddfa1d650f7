"""Settings from YAML, under the names of their flags."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from hae.configs import flatten
from hae.errors import HaeError, one_line, require

LARGEST_CONFIG = 1 << 20
# A few dozen nested aliases can stand for billions of values.
MOST_ALIASES = 10
NO_BREAK_HINT = ". It has a no-break space, as text from a web page may: type a plain one"


def _names(node: yaml.Node, prefix: str = "") -> Iterator[str]:
    """The dotted name of each setting, as often as it is given. PyYAML would let the last one win in silence."""
    if isinstance(node, yaml.MappingNode):
        sections = [key.value for key, _ in node.value]
        for key, value in node.value:
            require(sections.count(key.value) == 1, f"{prefix}{key.value} is given twice")
            yield from _names(value, f"{prefix}{key.value}.")
    else:
        yield prefix.removesuffix(".")


def read_settings(text: bytes, title: str) -> dict[str, Any]:
    """The settings of a YAML document, under their dotted names."""
    try:
        aliases = sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text))
        require(aliases <= MOST_ALIASES, f"it has {aliases} aliases, and the limit is {MOST_ALIASES}")
        values = yaml.safe_load(text) or {}
        require(isinstance(values, dict), "it must map sections to settings")
        for name, count in Counter(_names(yaml.compose(text))).items():
            require(count == 1, f"{name} is given twice")
            require("\xa0" not in name, f"{name!r} is no setting")
        return flatten(values)
    except (yaml.YAMLError, HaeError, RecursionError) as error:
        hint = NO_BREAK_HINT if "\xa0".encode() in text else ""
        raise HaeError(f"cannot read {title}: {one_line(error)}{hint}") from error


def read_config(file: Path) -> dict[str, Any]:
    require(file.is_file(), f"no such file: {file}")
    require(file.stat().st_size <= LARGEST_CONFIG, f"{file} is over 1 MB, too large for a file of settings")
    return read_settings(file.read_bytes(), str(file))
