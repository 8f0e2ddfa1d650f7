"""python -m sweeps.run STUDY... `--help` lists the options."""

import sys
from collections.abc import Sequence
from functools import partial

from pipeline.cli.progress import Display
from pipeline.cli.startup import prepare_environment, run_command


def _run(arguments: Sequence[str], display: Display) -> None:
    prepare_environment()
    from sweeps.catalogue import run_studies
    from sweeps.options import parse_sweep

    run_studies(parse_sweep(arguments), display)


def main(arguments: Sequence[str]) -> int:
    return run_command(partial(_run, arguments))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
