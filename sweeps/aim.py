"""The retention that a study aims at."""

import math
from dataclasses import dataclass

from hae.methods import taking
from hae.recipes.generate import GenerateConfig

RETENTION_WITHOUT_KEEP = 0.5


@dataclass(frozen=True)
class Aim:
    """The retention at which diversity is read. Where that is None, it is `keep` times the references' own."""

    retention: float | None
    keep: float

    @classmethod
    def of(cls, asked: float | None, edit: GenerateConfig) -> "Aim":
        if asked is None and edit.method not in taking("keep"):
            asked = RETENTION_WITHOUT_KEEP
        return cls(asked, edit.keep)

    def given(self, of_references: float) -> float:
        """The aim, given the references' retention. It is rounded down, so that a copy always reaches it."""
        return math.floor(1000 * self.keep * of_references) / 1000 if self.retention is None else self.retention

    def __str__(self) -> str:
        return f"{self.keep:g} of the references' own" if self.retention is None else f"{self.retention:g}"
