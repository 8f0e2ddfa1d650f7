"""Check a GPU machine: it agrees with the CPU, each loop learns, and the benchmark runs."""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

from hae.commands.bench import asked_job, print_table, speed_flags, speeds
from hae.errors import require


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae check --device cuda  (it needs no data and downloads nothing)"
    speed_flags(command)


def run(options: argparse.Namespace) -> None:
    from hae.bench.checks import agreement, learning, workbench

    job = asked_job(options)
    print_table(*speeds(options))
    on_cpu = job.compute.device.type == "cpu"
    if on_cpu:
        print("skipped  agreement with the CPU, which is the device here")
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = workbench(job, Path(scratch))
        for verdict in chain(() if on_cpu else agreement(bench), learning(bench)):
            mark = "passed" if verdict.passed else "FAILED"
            print(f"{mark:8} {verdict.what} {verdict.value:.2g} (at most {verdict.limit})", flush=True)
            failed += not verdict.passed
    require(not failed, f"{failed} check(s) failed")
