"""The `hae` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from hae.commands import augment, bench, check, edit, embed, evaluate, explore, generate, import_, inspect, interpolate
from hae.errors import HaeError, HaeWarning, one_line
from hae.text import printable

COMMANDS = {
    "generate": generate,
    "interpolate": interpolate,
    "edit": edit,
    "embed": embed,
    "explore": explore,
    "inspect": inspect,
    "augment": augment,
    "evaluate": evaluate,
    "import": import_,
    "bench": bench,
    "check": check,
}


class Parser(argparse.ArgumentParser):
    """Reports a bad command line as any other bad input: in one line."""

    def error(self, message: str) -> NoReturn:
        raise HaeError(message)


def _parser() -> Parser:
    parser = Parser(
        prog="hae",
        description="Few-shot image generation.",
        epilog="`hae COMMAND --help` lists a command's options. `python -m pipeline.run all` trains a model.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        command.set_defaults(run=module.run)
        module.flags(command)
        if module not in (inspect, import_):
            command.add_argument(
                "--device", default="auto", choices=["auto", "cpu", "cuda", "mps"], help="default: a GPU, if any"
            )
    return parser


def _show_once(shown: set[str], message: Warning | str, *_where: object) -> None:
    line = printable(one_line(message))
    if line not in shown:
        shown.add(line)
        print(f"warning: {line}", file=sys.stderr)


def exit_code_of(work: Callable[[], int | None]) -> int:
    """Run a command. A failure that the user can act on becomes one line."""
    try:
        return work() or 0
    except (HaeError, OSError) as error:
        print(f"error: {printable(one_line(error))}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _run(arguments: Sequence[str] | None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", HaeWarning)
            warnings.filterwarnings("ignore", module="PIL")
            warnings.showwarning = partial(_show_once, set())
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may lie outside the output's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    return exit_code_of(partial(_run, arguments))
