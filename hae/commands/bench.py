"""Measure how fast this machine trains, inverts and generates."""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hae.errors import require, require_at_least, require_between
from hae.methods import METHODS, require_method, with_mixed
from hae.progress import progress

if TYPE_CHECKING:
    from hae.training.job import Job

COLUMNS = {"batch": ".0f", "images_per_second": ".2f", "peak_memory_mb": ".0f", "matmul_share": ".2f"}


def speed_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--preset", metavar="NAME", help="whose networks are timed (default: gpu on CUDA, else demo)")
    command.add_argument("--method", metavar="M", help="time this method alone (default: the preset's methods)")
    command.add_argument("--precision", default="auto", choices=["auto", "float32", "bfloat16"], help="of training")
    command.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, help="compile and capture the steps (default: on CUDA)"
    )
    command.add_argument("--batch", type=int, metavar="N", help="images in each step or call (default: the preset's)")
    command.add_argument("--only", action="append", metavar="KEY", help="one row, such as hae; it may be repeated")
    command.add_argument("--seconds", type=float, default=5.0, help="the least time that a row is timed (default: 5)")


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae bench --preset cpu  (it needs no data and downloads nothing)"
    speed_flags(command)
    command.add_argument("--json", action="store_true", help="print JSON in place of a table")


def asked_job(options: argparse.Namespace) -> "Job[Any]":
    """A job that computes as the flags say, and has no config yet."""
    from hae.training.job import Job

    return Job(None, device=options.device, precision=options.precision, compiles=options.compile)


def speeds(options: argparse.Namespace) -> tuple[str, dict[str, dict[str, float]]]:
    """What was measured on, and a row for each workload."""
    import torch

    from hae.bench.meters import isolated
    from hae.bench.speed import measure, row_inputs
    from hae.bench.workbench import Workbench, endless, training_stages
    from hae.bench.workloads import model_rows
    from hae.recipes.presets import preset_named

    job = asked_job(options)
    compute = job.compute
    cuda = compute.device.type == "cuda"
    preset = options.preset or ("gpu" if cuda else "demo")
    recipe = preset_named(preset)
    if options.method:
        require_method(options.method)
        editing = [name for name, declaration in METHODS.items() if declaration.implementation.mixable]
        methods = with_mixed([options.method], editing)
        recipe = replace(recipe, methods=methods, generate=replace(recipe.generate, method=options.method))
    usual = [*training_stages(recipe), *(name for name, row in model_rows(recipe).items() if row.by_default)]
    known = [*training_stages(recipe), *model_rows(recipe)]
    names = options.only or usual
    require(set(names) <= set(known), f"--only must be one of {', '.join(known)}")
    require_between(0, 3600, seconds=options.seconds)
    if options.batch is not None:
        require_at_least(2, batch=options.batch)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Workbench(replace(job, config=endless(recipe, options.batch)), Path(scratch))
        isolated(bench.prepare, [needed for name in names for needed in row_inputs(name, bench)])
        rows = {
            name: isolated(measure, name, bench, options.batch, options.seconds)
            for name in progress(names, "measuring", len(names))
        }
    device = torch.cuda.get_device_name() if cuda else f"{compute.device}, {torch.get_num_threads()} thread(s)"
    return f"{preset} preset on {device}, training in {'bfloat16' if compute.bfloat16 else 'float32'}", rows


def print_table(heading: str, rows: dict[str, dict[str, float]]) -> None:
    print(f"{heading}\n{'':17}", *COLUMNS, sep="  ")
    for name, row in rows.items():
        print(f"{name:17}", *(f"{row[column]:{len(column)}{form}}" for column, form in COLUMNS.items()), sep="  ")


def run(options: argparse.Namespace) -> None:
    heading, rows = speeds(options)
    if options.json:
        print(json.dumps(rows, indent=1))
    else:
        print_table(heading, rows)
