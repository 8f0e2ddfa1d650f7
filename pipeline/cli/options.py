"""The command line: a preset, then YAML files, then flags."""

import argparse
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import jsonargparse

from hae import legacy
from hae.cli import Parser
from hae.commands.source import DATA_HELP
from hae.compute import DeviceName, Precision
from hae.configs import build, flatten
from hae.errors import HaeError, one_line, require
from hae.methods import METHODS, taking
from hae.metrics.protocol import table1_settings
from hae.networks.pretrained import WeightsConfig
from hae.recipes.presets import PRESETS
from hae.recipes.recipe import Recipe
from hae.recipes.start import Start
from pipeline.cli.yaml_settings import read_config, read_settings
from pipeline.cluster.resources import ClusterConfig
from pipeline.graph import EXTRA, STAGES
from pipeline.inputs.origin import read_start
from pipeline.store.backends import Storage, open_storage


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


@dataclass(frozen=True)
class Options:
    command: str
    preset: str
    data: str | None
    unseen: str | None
    name: str
    out: Storage
    store: Storage
    redo: frozenset[str]
    device: DeviceName
    precision: Precision
    recipe: Recipe
    cluster: ClusterConfig
    weights: WeightsConfig
    origin: str | None = None  # The address that --from or --init gives.
    final: bool = False


def _flags() -> Parser:
    parser = Parser(
        prog="python -m pipeline.run",
        description="Train HAE, generate images of unseen classes, score them and register the model.",
        epilog="Any setting is a flag too, such as --methods '[warp]' or --hae.lr 1e-3. --help-settings lists them. "
        "--metrics.table1 flowers, animal_faces or vggfaces sets the scores beside the paper's Table 1.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "command",
        choices=["all", *STAGES, *EXTRA, "status", "upload", "rehearse", "bench"],
        metavar="COMMAND",
        help=f"all; one stage with what it needs ({', '.join(STAGES)}); geometry, a further stage that "
        "measures the latent space; status, which lists what would run; "
        "upload, which copies data and pretrained weights to the store; rehearse, which runs every stage briefly "
        "at its real size, and projects the full run; or bench, which times the cluster",
    )
    parser.add_argument(
        "--final",
        action="store_true",
        help="after all, train the same settings on every class, and register that model with the first one's scores",
    )
    return with_shared_flags(parser, [*STAGES, *EXTRA])


def with_shared_flags(parser: Parser, redoable: list[str]) -> Parser:
    parser.add_argument("--preset", choices=PRESETS, help="needed with --data, and otherwise demo")
    parser.add_argument("--data", metavar="SOURCE", help=f"{DATA_HELP}; local or s3:// (default: glyphs)")
    parser.add_argument(
        "--unseen", metavar="FILE", help="the classes to keep out of training, one a line (default: drawn)"
    )
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument(
        "--from",
        dest="kept",
        metavar="MODEL_OR_CHECKPOINT",
        help="take its networks as they are, and train only those that it lacks",
    )
    origin.add_argument("--init", metavar="MODEL_OR_CHECKPOINT", help="fine-tune its networks on --data")
    parser.add_argument("--name", help="the registered model (default: hae, or hae-<data name>)")
    parser.add_argument("--out", metavar="DIR", help="default: $HAE_OUT, else runs/<preset>")
    parser.add_argument("--store", metavar="URI", help="default: $HAE_STORE, else store/ inside --out")
    parser.add_argument("--redo", action="append", default=[], choices=redoable, metavar="STAGE", help="build it again")
    parser.add_argument("--config", action="append", default=[], type=Path, metavar="FILE.yaml", help="settings")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="auto")
    return parser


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


def _read_files(files: list[Path]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for file in files:
        in_file = read_config(file)
        settings |= legacy.upgrade_best_settings(in_file) if _written_by_study(in_file) else in_file
    return settings


def _written_by_study(settings: dict[str, Any]) -> bool:
    """A study's best.yaml holds a whole recipe, down to the `origin` that nobody types."""
    return "origin" in settings or "origin.digest" in settings


def _choose_preset(flags: argparse.Namespace, in_files: dict[str, Any]) -> str:
    trains_no_method = flags.command == ["geometry"]  # The second paper's study, which has its own models.
    require(
        flags.preset or flags.data is None or trains_no_method or _written_by_study(in_files),
        "--data needs a --preset: photos edits your own images, on a laptop; paper-small and gpu train the paper's "
        "method; demo is tuned for rendered characters",
    )
    return flags.preset or "demo"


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


def _settings(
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
    typed = set(_flag_names(flags)) if _written_by_study(in_files) else {*given, *_flag_names(flags)}
    _settle_table1(values["metrics"], typed)
    settings = start.settle(kind, values) if start else build(kind, values)
    _require_options_read(settings, preset, typed)
    return settings


def model_name(name: str | None, data: str | None) -> str:
    if name is not None:
        require(
            re.fullmatch(r"\w[\w.-]*", name), f"--name may hold only letters, digits, '.', '-' and '_', not {name!r}"
        )
        return name
    if data is None:
        return "hae"
    file_name = data.rstrip("/").rpartition("/")[2] if data.startswith("s3://") else Path(data).resolve().name
    stem = re.sub(r"(?i)\.(zip|parquet|npy|[ct]sv|tgz|tar(\.(gz|bz2|xz))?)$", "", file_name)
    return "hae-" + re.sub(r"[^\w.-]+", "-", stem)


def parse(parser: Parser, kind: type[Kind], arguments: Sequence[str], any_command: str) -> tuple[Options, Kind]:
    """The options, and all the settings of a `kind`. Several commands are joined by spaces."""
    if "--help-settings" in arguments:
        rest = [argument for argument in arguments if argument != "--help-settings"]
        preset = parser.parse_known_args([any_command, *rest])[0].preset or "demo"
        _settings(kind, PRESETS[preset], {}, ["--help"])
    flags, rest = parser.parse_known_args(arguments)
    origin = flags.kept if flags.init is None else flags.init
    final = getattr(flags, "final", False)
    require(origin != "", "--from and --init need a model or a checkpoint")
    require(not final or flags.command in ("all", "status"), "--final goes with all or status")
    in_files = _read_files(flags.config)
    preset = _choose_preset(flags, in_files)
    start = read_start(origin, tuned=flags.init is not None) if origin else None
    settings = _settings(kind, PRESETS[preset], in_files, rest, start)
    out = open_storage(flags.out or os.environ.get("HAE_OUT") or f"runs/{preset}")
    options = Options(
        command=flags.command if isinstance(flags.command, str) else " ".join(flags.command),
        preset=preset,
        data=flags.data,
        unseen=flags.unseen,
        name=model_name(flags.name, flags.data),
        out=out,
        store=open_storage(flags.store or os.environ.get("HAE_STORE") or f"{out.uri}/store"),
        redo=frozenset(flags.redo),
        device=flags.device,
        precision=flags.precision,
        recipe=Recipe(**{section.name: getattr(settings, section.name) for section in fields(Recipe)}),
        cluster=settings.cluster,
        weights=settings.weights,
        origin=origin,
        final=final,
    )
    return options, settings


def parse_options(arguments: Sequence[str]) -> Options:
    return parse(_flags(), Settings, arguments, "all")[0]
