"""The `--data.*` flags of the commands that read a data set. Their types and help are those of training's settings."""

import argparse
from collections.abc import Iterable
from typing import Any, get_args, get_type_hints

import docstring_parser

from hae.data.source_config import Fit, Range, SourceConfig, SplitConfig

DATA_HELP = "class folders, files named <class>_<n>, a zip or tar, or a .csv, .parquet or .npy file"

LAYOUT_SETTINGS = ("layout", "label_column", "path_column", "range")
SOURCE_SETTINGS = (*LAYOUT_SETTINGS, "split", "skip_share")


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.strip("[]").split(",")))


def source_flags(command: argparse.ArgumentParser, settings: Iterable[str] = SOURCE_SETTINGS) -> None:
    """A flag for each named field of `SourceConfig`, which checks the values."""
    hints = get_type_hints(SourceConfig)
    parsers: dict[Any, Any] = {int: int, float: float, Range | None: numbers}
    docstrings = [docstring_parser.parse(config.__doc__ or "") for config in (SplitConfig, SourceConfig)]
    descriptions = {field.arg_name: field.description for docstring in docstrings for field in docstring.params}
    for name in settings:
        command.add_argument(f"--data.{name}", type=parsers.get(hints[name], str), metavar="X", help=descriptions[name])


def fit_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--data.fit", choices=get_args(Fit), help="how an image becomes square")


def source_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The `--data.*` flags that were given, as fields of the config."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    return {name.removeprefix("data."): value for name, value in given.items() if name.startswith("data.")}
