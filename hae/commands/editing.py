"""The flags that choose a model, a method and its options."""

import argparse
from typing import TYPE_CHECKING

from hae.methods import METHODS, Edit, declared_options, taking

if TYPE_CHECKING:
    from hae.model import Model


def model_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "model", metavar="MODEL", help="builtin, a model folder, or an address such as models:/hae@champion"
    )


def edit_flags(command: argparse.ArgumentParser, generates: bool = True) -> None:
    """With the methods' own options. Interpolation and edit transfer read only some, and no seed."""
    if generates:
        command.add_argument("--seed", type=int, default=0, help="the same seed gives the same images (default: 0)")
    summaries = "; ".join(f"{name} {declaration.summary}" for name, declaration in METHODS.items())
    command.add_argument("--method", metavar="M", help=f"{summaries} (default: the model's)")
    command.add_argument(
        "--size",
        metavar="original|N",
        help="the whole frame at its own size, or with a shorter side of N px; resolution gives the model's square "
        "(default: the model's)",
    )
    for name, option in declared_options().items():
        if generates or option.interpolates:
            selects = f"It selects {' or '.join(taking(name))}."
            command.add_argument(f"--{name}", type=float, metavar=name[0].upper(), help=f"{option.help} {selects}")


def given_options(options: argparse.Namespace) -> dict[str, float]:
    return {name: value for name, value in vars(options).items() if name in declared_options() and value is not None}


def asked_edit(model: "Model", options: argparse.Namespace) -> Edit:
    return model.edit(options.method, **given_options(options))
