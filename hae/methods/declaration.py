"""A method's one declaration. It imports no torch until its implementation is asked for, so `--help` is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hae.edits.options import Option

if TYPE_CHECKING:
    from hae.methods.implementation import Implementation


@dataclass(frozen=True)
class Declaration:
    """All that the rest of the project knows of a method.

    Attributes:
        summary: Completes a sentence that starts with the method's name.
        options: Lowering the first trades class retention for diversity.
        implement: Imports the method's code, and says how it is built.
    """

    summary: str
    options: tuple[Option, ...]
    implement: Callable[[], "Implementation"]

    @cached_property
    def implementation(self) -> "Implementation":
        return self.implement()

    @property
    def option_names(self) -> list[str]:
        return [option.name for option in self.options]
