"""What several commands have in common."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


def model_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", help="a model folder, or an address such as models:/hae@champion")


def edit_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int, default=0, help="the same seed gives the same images (default: 0)")
    command.add_argument("--method", help="warp, or geodesic, the paper's (default: the model's)")
    command.add_argument(
        "--keep", type=float, help="of warp: how often outputs keep their class, against real images, such as 0.9"
    )
    command.add_argument(
        "--radius", type=float, help="of geodesic: up to 6.2126; smaller gives more variety and keeps the class less"
    )
    command.add_argument(
        "--step", type=float, help="of geodesic: hyperbolic distance from the reference to each output"
    )


def edit_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `generate` that `edit_flags` stand for."""
    return {name: getattr(options, name) for name in ("seed", "method", "keep", "radius", "step")}


def overwrite_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace files that are already in DIR")


def progress(items: Iterable[Item], doing: str, total: int) -> Iterable[Item]:
    """With a bar, if there is a terminal to show it."""
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), disable=not sys.stderr.isatty())
