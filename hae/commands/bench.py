"""Measure how fast this machine trains, inverts and generates."""

import argparse
import json
from dataclasses import replace

from hae.errors import require, require_at_least, require_between
from hae.methods import METHODS, require_method, with_mixed
from hae.progress import progress

COLUMNS = {"batch": ".0f", "images_per_second": ".2f", "peak_memory_mb": ".0f", "matmul_share": ".2f"}


def speed_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--preset", metavar="NAME", help="whose networks are timed (default: gpu on CUDA, else demo)")
    command.add_argument("--method", metavar="M", help="time this method alone (default: the preset's methods)")
    command.add_argument("--precision", default="auto", choices=["auto", "float32", "bfloat16"], help="of training")
    command.add_argument("--compile", action="store_true", help="train as --cluster.compile true does")
    command.add_argument("--batch", type=int, metavar="N", help="images in each step or call (default: the preset's)")
    command.add_argument("--only", action="append", metavar="KEY", help="one row, such as hae; it may be repeated")
    command.add_argument("--seconds", type=float, default=5.0, help="the least time that a row is timed (default: 5)")


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae bench --preset cpu  (it needs no data and downloads nothing)"
    speed_flags(command)
    command.add_argument("--json", action="store_true", help="print JSON in place of a table")


def speeds(options: argparse.Namespace) -> tuple[str, dict[str, dict[str, float]]]:
    """What was measured on, and a row for each workload."""
    import torch

    from hae.bench.meters import isolated
    from hae.bench.speed import measure
    from hae.bench.workloads import benchmarks
    from hae.compute import Compute
    from hae.recipes.presets import preset_named

    compute = Compute.choose(options.device, options.precision, options.compile)
    cuda = compute.device.type == "cuda"
    preset = options.preset or ("gpu" if cuda else "demo")
    recipe = preset_named(preset)
    if options.method:
        require_method(options.method)
        methods = with_mixed([options.method], METHODS)
        recipe = replace(recipe, methods=methods, generate=replace(recipe.generate, method=options.method))
    known = benchmarks(recipe)
    names = options.only or [name for name, row in known.items() if row.by_default]
    require(set(names) <= set(known), f"--only must be one of {', '.join(known)}")
    require_between(0, 3600, seconds=options.seconds)
    if options.batch is not None:
        require_at_least(2, batch=options.batch)
    rows = {
        name: isolated(measure, name, recipe, compute, options.batch, options.seconds)
        for name in progress(names, "measuring", len(names))
    }
    device = torch.cuda.get_device_name() if cuda else f"{compute.device}, {torch.get_num_threads()} thread(s)"
    return f"{preset} preset on {device}, training in {'bfloat16' if compute.bfloat16 else 'float32'}", rows


def print_table(heading: str, rows: dict[str, dict[str, float]]) -> None:
    print(f"{heading}\n{'':15}", *COLUMNS, sep="  ")
    for name, row in rows.items():
        print(f"{name:15}", *(f"{row[column]:{len(column)}{form}}" for column, form in COLUMNS.items()), sep="  ")


def run(options: argparse.Namespace) -> None:
    heading, rows = speeds(options)
    if options.json:
        print(json.dumps(rows, indent=1))
    else:
        print_table(heading, rows)
