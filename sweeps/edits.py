"""The edits that a study tries, and the retention that it aims at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hae.errors import require, require_between
from hae.methods import taking
from hae.methods.geodesic import require_radius
from hae.metrics.references import GenerateConfig
from sweeps.axes import of_option

MOST_POINTS = 1000
RETENTION_WITHOUT_KEEP = 0.5


def require_distinct(name: str, values: Sequence[object]) -> None:
    require(values, f"{name} needs at least one value")
    require(len(values) <= MOST_POINTS, f"{name} has over {MOST_POINTS} values")
    require(len(set(values)) == len(values), f"{name} names a value twice: {list(values)}")


def require_radii(radii: Sequence[float]) -> None:
    require_distinct("radii", radii)
    for radius in radii:
        require_radius(radius, "radii")


def require_keeps(keeps: Sequence[float]) -> None:
    require_distinct("keeps", keeps)
    require(all(0 <= keep <= 1 for keep in keeps), f"keeps must be between 0 and 1, not {list(keeps)}")


@dataclass(frozen=True)
class Aim:
    """The retention at which diversity is read. Where that is None, it is `keep` times the references' own."""

    retention: float | None
    keep: float

    @classmethod
    def of(cls, asked: float | None, edit: GenerateConfig) -> "Aim":
        return cls(RETENTION_WITHOUT_KEEP if asked is None and edit.method not in taking("keep") else asked, edit.keep)

    def given(self, own: float) -> float:
        """`own` is the references' retention. It is rounded down, so that a copy always reaches it."""
        return math.floor(1000 * self.keep * own) / 1000 if self.retention is None else self.retention

    def __str__(self) -> str:
        return f"{self.keep:g} of the references' own" if self.retention is None else f"{self.retention:g}"


@dataclass(frozen=True)
class EditGrid:
    """Edits to choose among, on the validation classes.

    Args:
        radii: Of `geodesic`: each is tried with each step.
        steps: Of `geodesic`: hyperbolic distances from the reference to the output.
        retention: The share of outputs that must keep their class. The most diverse edit that reaches it is chosen.
            By default 0.5 for `geodesic`, and for `warp` generate.keep times the references' own.
    """

    radii: tuple[float, ...] = field(default=(6.21, 6.0, 5.75, 5.5, 5.0, 4.5, 4.0), metadata=of_option("radius"))
    steps: tuple[float, ...] = field(default=(6.0, 7.0, 8.0, 9.0), metadata=of_option("step"))
    retention: float | None = None

    def __post_init__(self) -> None:
        require_radii(self.radii)
        require_distinct("steps", self.steps)
        require(all(0 <= step < 100 for step in self.steps), f"steps must be between 0 and 100, not {list(self.steps)}")
        require(len(self.radii) * len(self.steps) <= MOST_POINTS, f"radii and steps make over {MOST_POINTS} edits")
        require_between(0, 1, retention=self.retention or 0)
