"""The flags that choose a model, a method and its options."""

import argparse
import gc
from typing import TYPE_CHECKING, Any

import hae
from hae.edits.options import Edit, Option
from hae.methods import METHODS, declared_options, taking

if TYPE_CHECKING:
    from hae.model import Model


def model_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "model", metavar="MODEL", help="builtin, a model folder, or an address such as models:/hae@champion"
    )


def load_model(options: argparse.Namespace) -> "Model":
    """Call it before anything imports torch. Collecting garbage among its objects is a third of a short command."""
    gc.disable()
    try:
        return hae.load(options.model, options.device)
    finally:
        gc.freeze()
        gc.enable()


def edit_flags(command: argparse.ArgumentParser, generates: bool = True) -> None:
    """Add --method, --size and the methods' options. Interpolation and edit transfer read only some, and no seed."""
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
    for option in declared_options().values():
        if generates or option.interpolates:
            _option_flag(command, option)


def _option_flag(command: argparse.ArgumentParser, option: Option) -> None:
    """Add an option's flag. Its value is stored apart, as `hae edit` has a --strength with another meaning."""
    settings: dict[str, Any]
    if option.kind is bool:
        settings = {"action": argparse.BooleanOptionalAction}
    elif option.choices:
        settings = {"choices": option.choices}
    else:
        settings = {"type": option.kind, "metavar": option.name[0].upper()}
    described = f"{option.help} It selects {' or '.join(taking(option.name))}."
    command.add_argument(f"--{option.name.replace('_', '-')}", dest=f"option.{option.name}", help=described, **settings)


def given_options(options: argparse.Namespace) -> dict[str, Any]:
    values = {name: getattr(options, f"option.{name}", None) for name in declared_options()}
    return {name: value for name, value in values.items() if value is not None}


def asked_edit(model: "Model", options: argparse.Namespace) -> Edit:
    return model.edit(options.method, **given_options(options))
