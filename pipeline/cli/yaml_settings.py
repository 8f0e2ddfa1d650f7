"""Settings from YAML, under the names of their flags."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from hae.configs import flatten
from hae.errors import HaeError, one_line, require

LARGEST_CONFIG, MOST_VALUES = 1 << 20, 10_000


class _StrictLoader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win in silence, and take a no-break space for a letter."""

    def scan_plain(self) -> yaml.ScalarToken:
        token = super().scan_plain()
        require(
            not re.search(r"(^|:)\xa0|\xa0$", token.value),
            f"line {token.start_mark.line + 1} has a no-break space, as text from a web page may: type a plain one",
        )
        return token

    def construct_document(self, node: yaml.Node) -> Any:
        """A few nested aliases can stand for billions of values."""
        waiting = [node]
        for _ in range(MOST_VALUES):
            if not waiting:
                return super().construct_document(node)
            if isinstance(found := waiting.pop(), yaml.MappingNode):
                waiting += [part for pair in found.value for part in pair]
            elif isinstance(found, yaml.SequenceNode):
                waiting += found.value
            if len(waiting) > MOST_VALUES:
                break
        raise HaeError(f"it holds over {MOST_VALUES:,} values, with its aliases spelled out, which is the limit")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            require(keys.count(key) == 1, f"{key} is given twice")
        return super().construct_mapping(node, deep)


def _names(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Each setting's full name, as often as it is given: `hae.lr` may stand beside `lr` under `hae`."""
    for name, value in values.items():
        yield from _names(value, f"{prefix}{name}.") if isinstance(value, dict) else [f"{prefix}{name}"]


def read_settings(text: bytes, title: str) -> dict[str, Any]:
    """From YAML, under their full names."""
    try:
        values = yaml.load(text, _StrictLoader) or {}
        require(isinstance(values, dict), "it must map sections to settings")
        for name, count in Counter(_names(values)).items():
            require(count == 1, f"{name} is given twice")
        return flatten(values)
    except (yaml.YAMLError, HaeError, RecursionError) as error:
        raise HaeError(f"cannot read {title}: {one_line(error)}") from error


def read_config(file: Path) -> dict[str, Any]:
    require(file.is_file(), f"no such file: {file}")
    require(file.stat().st_size <= LARGEST_CONFIG, f"{file} is over 1 MB, too large for a file of settings")
    return read_settings(file.read_bytes(), str(file))
