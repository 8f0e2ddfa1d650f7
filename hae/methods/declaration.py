"""What a method tells the command line, the explorer and the server. It imports no torch, so `--help` is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hae.methods.base import Method


@dataclass(frozen=True)
class Option:
    """A number that `generate` takes. It is also a flag, a slider, a serving parameter and an axis of the studies.

    Attributes:
        span: The ends of its slider.
        check: Raises for a value that is not allowed.
        interpolates: Whether interpolation and edit transfer read it too.
    """

    name: str
    default: float
    span: tuple[float, float]
    help: str
    check: Callable[[float], None]
    interpolates: bool = False


@dataclass(frozen=True)
class Declaration:
    """`location` names the method's class, as in "package.module:Class".

    Attributes:
        options: Lowering the first trades class retention for diversity.
        inverts: Whether it redraws the reference from a code, and so has the plain inversion as a baseline.
        edits_pixels: Whether it has `fields` and takes a `strength`, so that it can be part of a mixture.
        mixes: Whether it needs those methods of its model that edit pixels.
    """

    summary: str
    options: tuple[Option, ...]
    location: str
    inverts: bool = False
    edits_pixels: bool = False
    mixes: bool = False

    def implementation(self) -> "type[Method]":
        return resolve_name(self.location)

    @property
    def option_names(self) -> list[str]:
        return [option.name for option in self.options]
