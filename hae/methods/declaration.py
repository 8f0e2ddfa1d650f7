"""What a method tells the command line, the explorer and the server. It imports no torch, so `--help` is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from hae.errors import require

if TYPE_CHECKING:
    from hae.methods.base import Method


Value = float | int | bool | str


@dataclass(frozen=True)
class Option:
    """A keyword of `generate`. It is also a flag, a control of the explorer, a serving parameter and a stored default.

    Attributes:
        default: None leaves the option out of an edit until someone sets it.
        span: Of a number: the ends of its slider.
        check: Raises for a value of the right kind that is not allowed.
        interpolates: Whether interpolation and edit transfer read it too.
        kind: float, int, bool, or str for one of `choices`.
        replaces: The name of an option that has no effect while this one is set.
    """

    name: str
    default: Value | None
    span: tuple[float, float] = (0, 1)
    help: str = ""
    check: Callable[[Any], None] = lambda _: None
    interpolates: bool = False
    kind: type = float
    choices: tuple[str, ...] = ()
    replaces: str | None = None

    def checked(self, value: Any) -> Value:
        """The value as a plain one of the option's kind."""
        is_switch = isinstance(value, bool)
        allowed, expected = {
            float: (isinstance(value, Real) and not is_switch, "a number"),
            int: (isinstance(value, Integral) and not is_switch, "a whole number"),
            bool: (is_switch, "true or false"),
            str: (isinstance(value, str) and value in self.choices, " or ".join(self.choices)),
        }[self.kind]
        require(allowed, f"{self.name} must be {expected}, not {value!r}")
        self.check(value)
        return self.kind(value)


@dataclass(frozen=True)
class Declaration:
    """`location` names the method's class, as in "package.module:Class".

    Attributes:
        options: Lowering the first trades class retention for diversity.
        inverts: Whether it redraws the reference from a code, and so has the plain inversion as a baseline.
        edits_pixels: Whether it has `fields` and takes `strength` and `mirror`, so that it can be part of a mixture.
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
