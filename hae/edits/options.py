"""A method's options, and their values. It imports no torch, so `--help` is quick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from hae.errors import require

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
        narrowed: From the other options' values, the part of `span` in which this one has an effect.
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
    narrowed: Callable[[Mapping[str, Any]], tuple[float, float]] | None = None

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
class Edit:
    """A method, with values for its options."""

    method: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return in_words(self.options)


def value_in_words(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool | str) else f"{value:g}"


def in_words(options: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} {value_in_words(value)}" for name, value in options.items())
