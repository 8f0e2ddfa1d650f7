"""The command line: a preset, then YAML files, then flags."""

import argparse
import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import jsonargparse

from hae.cli import Parser
from hae.commands.source import DATA_HELP
from hae.compute import DeviceName, Precision
from hae.configs import build, flatten
from hae.errors import HaeError, one_line, require
from hae.methods import METHODS, PAPERS_METHOD, declared_options, select, taking
from hae.networks.pretrained import WeightsConfig
from hae.recipes.presets import PRESETS
from hae.recipes.recipe import Recipe
from pipeline.cli.yaml_settings import read_config
from pipeline.cluster.resources import ClusterConfig
from pipeline.graph import STAGES
from pipeline.inputs.origin import Start
from pipeline.store.backends import Storage, open_storage

EXTRA = ("geometry",)  # The stages outside `all` that a user may ask for.


@dataclass(frozen=True)
class Settings(Recipe):
    """All that a YAML file may set: the recipe, and where it runs.

    Args:
        seed: Seeds the class split, the weights, the batches and the samples.
    """

    PAPER_FIRST: ClassVar[bool] = False  # Whether the method is the paper's, unless the user says.
    MAPPINGS: ClassVar[tuple[str, ...]] = ()  # Settings that hold YAML as text, which a file may spell out.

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
        epilog="Any setting is a flag too, such as --methods '[warp]' or --hae.lr 1e-3. --help-settings lists them.",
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
    parser.add_argument("--preset", choices=PRESETS, default="demo", help="default: demo")
    parser.add_argument("--data", metavar="SOURCE", help=f"{DATA_HELP}; local or s3:// (default: glyphs)")
    parser.add_argument(
        "--unseen", metavar="FILE", help="the classes to keep out of training, one a line (default: drawn)"
    )
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument(
        "--from",
        dest="kept",
        metavar="MODEL_OR_CHECKPOINT",
        help="take its generator, encoder and autoencoder as they are, and train only those that it lacks",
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


def _parsed(kind: type[Recipe], defaults: dict[str, Any], given: dict[str, Any], flags: list[str]) -> dict[str, Any]:
    known = flatten(asdict(kind())).keys() - {"origin"}
    for name in [*given, *(flag[2:].partition("=")[0] for flag in flags if flag.startswith("--") and flag != "--help")]:
        require(name in known, f"{name} is not a known option: --help and --help-settings list them")
    parser = _parser_of(cast(Any, kind))
    parser.set_defaults({name: value for name, value in defaults.items() if name in known})
    try:
        return parser.parse_args(flags, parser.parse_object(given)).as_dict()
    except argparse.ArgumentError as error:
        message = one_line(error).replace("Parser key", "the option")
        raise HaeError(message.replace("<class 'tuple'>", "list in [brackets]")) from error


def varied(recipe: Recipe, changes: dict[str, Any], title: str) -> Recipe:
    """With some settings changed, which are checked as flags are."""
    try:
        values = _parsed(Recipe, flatten(asdict(recipe)), changes, [])
        return replace(build(Recipe, values), origin=recipe.origin)
    except HaeError as error:
        raise HaeError(f"{title}: {error}") from None


def _default_method(values: dict[str, Any], in_files: set[str], flagged: set[str], paper_first: bool) -> str:
    """Unless it is named, an option selects it, as in `generate`. A flag that would go unread outranks a file."""
    method, methods = values["generate"]["method"], values["methods"]
    options = [name for name in declared_options() if f"generate.{name}" in in_files | flagged]
    held = set(methods or (PAPERS_METHOD, method))
    unread = [name for name in options if f"generate.{name}" in flagged and held.isdisjoint(taking(name))]
    if "generate.method" in flagged or ("generate.method" in in_files and not unread):
        return method
    method = select((unread or options)[-1:], PAPERS_METHOD if paper_first else method, methods or METHODS)
    return methods[0] if methods and method not in methods and not options else method


def _settings(
    kind: type[Settings], preset: str, files: list[Path], flags: list[str], start: Start | None = None
) -> dict[str, Any]:
    defaults = (
        flatten(asdict(kind())) | flatten(asdict(PRESETS[preset])) | (start.defaults(PRESETS[preset]) if start else {})
    )
    given = {name: value for file in files for name, value in read_config(file).items()}
    given = {name: value for name, value in given.items() if not (value is None and name in asdict(kind()))}
    if "origin.digest" in given:  # A study wrote the file, with every setting of its recipe.
        require(
            start and (start.digest, start.tuned) == (given["origin.digest"], given.get("origin.tuned")),
            f"these settings were chosen with {'--init' if given.get('origin.tuned') else '--from'}: "
            "pass it again with the same weights, or delete `origin` from the file",
        )
        given = {name: value for name, value in given.items() if not name.startswith("origin.")}
    for name in kind.MAPPINGS:
        if inner := {key.removeprefix(f"{name}."): given.pop(key) for key in list(given) if key.startswith(f"{name}.")}:
            given[name] = json.dumps(inner, default=str)
    values = _parsed(kind, defaults, given, flags)
    flagged = {flag[2:].partition("=")[0] for flag in flags}
    values["generate"]["method"] = _default_method(values, set(given), flagged, kind.PAPER_FIRST)
    return values


def model_name(name: str | None, data: str | None) -> str:
    if name is None:
        if data is None:
            return "hae"
        last = data.rstrip("/").rpartition("/")[2] if data.startswith("s3://") else Path(data).resolve().name
        return "hae-" + re.sub(
            r"[^\w.-]+", "-", re.sub(r"(?i)\.(zip|parquet|npy|[ct]sv|tgz|tar(\.(gz|bz2|xz))?)$", "", last)
        )
    require(re.fullmatch(r"\w[\w.-]*", name), f"--name may hold only letters, digits, '.', '-' and '_', not {name!r}")
    return name


def parse(parser: Parser, kind: type[Kind], arguments: Sequence[str], any_command: str) -> tuple[Options, Kind]:
    """The options, and all the settings of a `kind`. Several commands are joined by spaces."""
    if "--help-settings" in arguments:
        rest = [argument for argument in arguments if argument != "--help-settings"]
        _settings(kind, parser.parse_known_args([any_command, *rest])[0].preset, [], ["--help"])
    flags, rest = parser.parse_known_args(arguments)
    origin, final = flags.kept if flags.init is None else flags.init, getattr(flags, "final", False)
    require(origin != "", "--from and --init need a model or a checkpoint")
    require(not final or flags.command in ("all", "status"), "--final goes with all or status")
    start = Start.read(origin, tuned=flags.init is not None) if origin else None
    values = _settings(kind, flags.preset, flags.config, rest, start)
    settings = start.settle(kind, values) if start else build(kind, values)
    out = open_storage(flags.out or os.environ.get("HAE_OUT") or f"runs/{flags.preset}")
    options = Options(
        command=flags.command if isinstance(flags.command, str) else " ".join(flags.command),
        preset=flags.preset,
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
