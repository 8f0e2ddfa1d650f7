"""The command line: what to run, on which data, and where."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hae.cli import Parser
from hae.commands.source import DATA_HELP
from hae.compute import DeviceName, Precision
from hae.errors import require
from hae.networks.pretrained import WeightsConfig
from hae.recipes.presets import PRESETS
from hae.recipes.recipe import Recipe
from pipeline.cli.settings import Kind, Settings, layered, read_configs, written_by_study
from pipeline.cluster.resources import ClusterConfig
from pipeline.graph import EXTRA, STAGES
from pipeline.inputs.origin import read_start
from pipeline.store.backends import Storage, open_storage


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


def _choose_preset(flags: argparse.Namespace, in_files: dict[str, Any]) -> str:
    trains_no_method = flags.command == ["geometry"]  # The second paper's study, which has its own models.
    require(
        flags.preset or flags.data is None or trains_no_method or written_by_study(in_files),
        "--data needs a --preset: photos edits your own images, on a laptop; paper-small and gpu train the paper's "
        "method; demo is tuned for rendered characters",
    )
    return flags.preset or "demo"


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
        layered(kind, PRESETS[preset], {}, ["--help"])
    flags, rest = parser.parse_known_args(arguments)
    origin = flags.kept if flags.init is None else flags.init
    final = getattr(flags, "final", False)
    require(origin != "", "--from and --init need a model or a checkpoint")
    require(not final or flags.command in ("all", "status"), "--final goes with all or status")
    in_files = read_configs(flags.config)
    preset = _choose_preset(flags, in_files)
    start = read_start(origin, tuned=flags.init is not None) if origin else None
    settings = layered(kind, PRESETS[preset], in_files, rest, start)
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
