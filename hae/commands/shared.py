"""What several commands have in common."""

import argparse
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from hae.editor import Editor
    from hae.methods.geodesic.perturbation import Sampling

Item = TypeVar("Item")


def model_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a model folder, or an address such as models:/hae@champion")


def open_model(options: argparse.Namespace) -> "Editor":
    from hae.editor import Editor
    from hae.model import load_as

    return load_as(Editor, options.model, options.device)


def method_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--method", metavar="M", help="warp, or geodesic, the paper's (default: the model's)")
    command.add_argument(
        "--radius",
        type=float,
        metavar="R",
        help="of geodesic, which it selects: up to 6.2126; smaller is more abstract and keeps the class less",
    )


def edit_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int, default=0, help="the same seed gives the same images (default: 0)")
    method_flags(command)
    command.add_argument(
        "--step", type=float, metavar="S", help="of geodesic too: hyperbolic distance from the reference to each output"
    )
    command.add_argument(
        "--keep",
        type=float,
        metavar="K",
        help="of warp, which it selects: how often outputs keep their class, against real images, such as 0.9",
    )


def edit_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `generate` that `edit_flags` stand for."""
    return {name: getattr(options, name) for name in ("seed", "method", "keep", "radius", "step")}


def asked_edit(model: "Editor", options: argparse.Namespace) -> "Sampling":
    """The model's defaults under `edit_flags`, or under `method_flags`, which has no `keep` or `step`."""
    return model.defaults.asked(*map(vars(options).get, ("method", "keep", "radius", "step")))


def overwrite_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace files that are already there")


def progress(items: Iterable[Item], doing: str, total: int) -> Iterable[Item]:
    """With a bar, if there is a terminal to show it."""
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), disable=not sys.stderr.isatty())
