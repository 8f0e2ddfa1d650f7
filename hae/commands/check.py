"""Check a GPU machine: it agrees with the CPU, each loop learns, and the benchmark runs."""

import argparse
from itertools import chain

from hae.commands.bench import print_table, speed_flags, speeds
from hae.errors import require


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae check --device cuda  (it needs no data and downloads nothing)"
    speed_flags(command)


def run(options: argparse.Namespace) -> None:
    from hae.bench.checks import agreement, learning
    from hae.compute import Compute

    compute = Compute.choose(options.device, options.precision, options.compile)
    print_table(*speeds(options))
    if on_cpu := compute.device.type == "cpu":
        print("skipped  agreement with the CPU, which is the device here")
    failed = 0
    for verdict in chain(() if on_cpu else agreement(Compute(compute.device)), learning(compute)):
        mark = "passed" if verdict.passed else "FAILED"
        print(f"{mark:8} {verdict.what} {verdict.value:.2g} (at most {verdict.limit})", flush=True)
        failed += not verdict.passed
    require(not failed, f"{failed} check(s) failed")
