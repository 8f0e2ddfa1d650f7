"""Where a command writes, and what it may replace."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from hae.errors import require


def out_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the PNG files go")
    overwrite_flag(command)


def _is_output(file: Path) -> bool:
    from hae.data.images import is_output

    return is_output(file)


def require_free(files: Iterable[Path], overwrite: bool, inputs: Sequence[Path] = ()) -> None:
    """Call it before any work is done, so that a refusal leaves nothing half written.

    Not even `overwrite` replaces one of the `inputs`, or an image beside them that no command wrote.
    """
    input_files = {path.resolve() for path in inputs}
    input_folders = {path.parent.resolve() for path in inputs}
    for file in files:
        require(not file.is_dir(), f"{file} is a folder: choose another --out")
        if os.path.lexists(file):
            require(
                file.resolve() not in input_files, f"an output would replace the input {file}: choose another --out"
            )
            require(
                file.parent.resolve() not in input_folders or _is_output(file),
                f"an output would replace your own {file}: choose another --out",
            )
            require(overwrite, f"{file} exists: choose another --out, or pass --overwrite")
        above = next(folder for folder in file.parents if folder.exists())
        require(above.is_dir(), f"{above} is not a folder: choose another --out")


def overwrite_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace files that are already there")
