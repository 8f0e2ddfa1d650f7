"""The command that accepts a stopped stage as it is."""

import argparse
import shlex
import sys
from collections.abc import Sequence


def accepting_command(arguments: Sequence[str], stage: str, step: int, waiting_redos: Sequence[str]) -> str:
    """The stopped command, with the stage ending at its saved step. A redo that has begun must not begin again."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--redo")
    parser.add_argument(f"--{stage}.stop_at")
    _, kept = parser.parse_known_args(arguments)
    for name in waiting_redos:
        kept += ["--redo", name]
    return shlex.join([sys.executable, "-m", "pipeline.run", *kept, f"--{stage}.stop_at", str(step)])
