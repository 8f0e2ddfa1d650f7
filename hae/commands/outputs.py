"""Where a command writes, and what it may replace."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from hae.errors import require


def out_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the PNG files go")
    overwrite_flag(command)


def require_free(files: Iterable[Path], overwrite: bool) -> None:
    """Before any work is done, so that a refusal leaves nothing half written."""
    for file in files:
        require(not file.is_dir(), f"{file} is a folder: choose another --out")
        require(overwrite or not os.path.lexists(file), f"{file} exists: choose another --out, or pass --overwrite")
        above = next(folder for folder in file.parents if folder.exists())
        require(above.is_dir(), f"{above} is not a folder: choose another --out")


def overwrite_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace files that are already there")
