"""A run's settings: a preset, then YAML files, then flags."""

import argparse
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import jsonargparse

from hae import legacy
from hae.cli import Parser
from hae.configs import build, flatten
from hae.errors import HaeError, one_line, require
from hae.methods import METHODS, taking
from hae.metrics.protocol import table1_settings
from hae.networks.pretrained import WeightsConfig
from hae.recipes.recipe import Recipe
from hae.recipes.start import Start
from pipeline.cli.yaml_settings import read_config, read_settings
from pipeline.cluster.resources import ClusterConfig


@dataclass(frozen=True)
class Settings(Recipe):
    """All that a YAML file may set: the recipe, and where it runs.

    Args:
        seed: Seeds the class split, the weights, the batches and the samples.
    """

    MAPPINGS: ClassVar[tuple[str, ...]] = ()  # Settings that hold YAML as text, which a file may spell out.
    OPEN_MAPPINGS: ClassVar[tuple[str, ...]] = ()  # More of them, which also take any unknown name in their section.

    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    weights: WeightsConfig = field(default_factory=WeightsConfig)


Kind = TypeVar("Kind", bound=Settings)


@cache
def _parser_of(kind: Any) -> jsonargparse.ArgumentParser:
    parser = jsonargparse.ArgumentParser(exit_on_error=False, usage="... [--SETTING VALUE ...]")
    parser.add_class_arguments(kind, skip={"origin"})
    return parser


def _flag_names(flags: list[str]) -> list[str]:
    return [flag[2:].partition("=")[0] for flag in flags if flag.startswith("--") and flag != "--help"]


def _parsed(kind: type[Recipe], defaults: dict[str, Any], given: dict[str, Any], flags: list[str]) -> dict[str, Any]:
    known = flatten(asdict(kind())).keys() - {"origin"}
    for name in [*given, *_flag_names(flags)]:
        require(name in known, f"{name} is not a known option: --help and --help-settings list them")
    parser = _parser_of(cast(Any, kind))
    parser.set_defaults({name: value for name, value in defaults.items() if name in known})
    try:
        return parser.parse_args(flags, parser.parse_object(given)).as_dict()
    except argparse.ArgumentError as error:
        message = one_line(error).replace("Parser key", "the option")
        raise HaeError(message.replace("<class 'tuple'>", "list in [brackets]")) from error


def varied(recipe: Recipe, changes: dict[str, Any], title: str) -> Recipe:
    """The recipe with some settings changed, which are checked as flags are."""
    try:
        values = _parsed(Recipe, flatten(asdict(recipe)), changes, [])
        return replace(build(Recipe, values), origin=recipe.origin)
    except HaeError as error:
        raise HaeError(f"{title}: {error}") from None


def read_configs(files: list[Path]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for file in files:
        in_file = read_config(file)
        settings |= legacy.upgrade_best_settings(in_file) if written_by_study(in_file) else in_file
    return settings


def written_by_study(settings: dict[str, Any]) -> bool:
    """A study's best.yaml holds a whole recipe, down to the `origin` that nobody types."""
    return "origin" in settings or "origin.digest" in settings


def _without_origin(settings: dict[str, Any], start: Start | None) -> dict[str, Any]:
    """A study's settings hold only for the weights that it started from."""
    if "origin.digest" in settings:
        tuned = settings.get("origin.tuned")
        require(
            start and start.digest == settings["origin.digest"] and start.tuned == tuned,
            f"these settings were chosen with {'--init' if tuned else '--from'}: "
            "pass it again with the same weights, or delete `origin` from the file",
        )
    return {name: value for name, value in settings.items() if name.partition(".")[0] != "origin"}


def _settle_methods(values: dict[str, Any], named: set[str], preset: Recipe) -> None:
    """Where the user names only one of `methods` and `generate.method`, the preset's value of the other follows."""
    methods = values["methods"]
    generate = values["generate"]
    if methods and generate["method"] not in methods:
        if "generate.method" in named and "methods" not in named:
            values["methods"] = [*methods, generate["method"]]
        elif "methods" in named and "generate.method" not in named:
            generate["method"] = methods[0]
    # A method that redraws the image has nothing to show beyond its square, and the others keep the photo's size.
    if generate["method"] in METHODS and "generate.size" not in named:
        inverts = METHODS[generate["method"]].implementation.inverts
        if inverts != METHODS[preset.generate.method].implementation.inverts:
            generate["size"] = "resolution" if inverts else "original"


def _settle_table1(metrics: dict[str, Any], typed: set[str]) -> None:
    """`metrics.table1` brings its protocol. A setting that the user has typed stays, and is refused if it differs."""
    if metrics["table1"]:
        brought = table1_settings(metrics["table1"])
        metrics |= {name: value for name, value in brought.items() if f"metrics.{name}" not in typed}


def _require_options_read(recipe: Recipe, preset: Recipe, typed: set[str]) -> None:
    """A sampling option never changes what is trained, so one that no method takes would be lost in silence."""
    for name, value in recipe.generate.options.items():
        unchanged = f"generate.{name}" not in typed or value == preset.generate.options.get(name)
        require(
            unchanged or set(taking(name)) & set(recipe.methods),
            f"generate.{name} is read by none of the methods [{', '.join(recipe.methods)}]: "
            f"drop it, or add {' or '.join(taking(name))} to --methods",
        )


def _gather_unknown(mapping: str, known: set[str], given: dict[str, Any], flags: list[str]) -> list[str]:
    """Move the unknown names in a mapping's section from `given` and the flags into it. Returns the other flags."""
    section = mapping.rpartition(".")[0] + "."

    def unknown(names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name.startswith(section) and name not in known]

    parser = Parser(add_help=False, allow_abbrev=False)
    for name in unknown(_flag_names(flags)):
        parser.add_argument(f"--{name}", dest=name)
    flagged, flags = parser.parse_known_args(flags)
    entries = {name: given.pop(name) for name in unknown(given)}
    for name, text in vars(flagged).items():
        entries |= read_settings(f"{name}: {text}".encode(), f"--{name}")
    short = {name.removeprefix(f"{mapping}.").removeprefix(section): value for name, value in entries.items()}
    given[mapping] = json.dumps(short, default=str)
    return flags


def layered(
    kind: type[Kind], preset: Recipe, in_files: dict[str, Any], flags: list[str], start: Start | None = None
) -> Kind:
    sections = asdict(kind())
    defaults = flatten(sections) | flatten(asdict(preset))
    if start:
        defaults |= start.defaults(preset)
    given = {name: value for name, value in in_files.items() if not (value is None and name in sections)}
    given = _without_origin(given, start)
    for name in kind.OPEN_MAPPINGS:
        flags = _gather_unknown(name, defaults.keys() - {name}, given, flags)
    for name in kind.MAPPINGS:
        entries = {key.removeprefix(f"{name}."): given.pop(key) for key in list(given) if key.startswith(f"{name}.")}
        if entries:
            given[name] = json.dumps(entries, default=str)
    values = _parsed(kind, defaults, given, flags)
    _settle_methods(values, {*given, *_flag_names(flags)}, preset)
    # A study's file spells out every option, whichever methods it lists.
    typed = set(_flag_names(flags)) if written_by_study(in_files) else {*given, *_flag_names(flags)}
    _settle_table1(values["metrics"], typed)
    settings = start.settle(kind, values) if start else build(kind, values)
    _require_options_read(settings, preset, typed)
    return settings
