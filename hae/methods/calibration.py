"""The option `keep`, and the measured curve that turns it into a method's strength."""

from dataclasses import dataclass
from itertools import pairwise

from hae.errors import require_between
from hae.methods.declaration import Option

KEEP = Option(
    "keep",
    0.9,
    (0, 1),
    "How often an output keeps its class, relative to a real image. Lower gives more variety.",
    lambda keep: require_between(0, 1, keep=keep),
)


@dataclass(frozen=True)
class Calibration:
    """How well a method's strengths kept the validation classes.

    Attributes:
        strengths: In rising order.
        retentions: For each, as a share of `real`. They never rise.
        real: The share of the references themselves that the evaluator gave to their class.
    """

    strengths: tuple[float, ...]
    retentions: tuple[float, ...]
    real: float

    def strength(self, keep: float) -> float:
        """The greatest that reaches a retention, read between the measured points. Strength 0 is a copy."""
        points = [(0.0, 1.0), *zip(self.strengths, self.retentions, strict=True)]
        for (weaker, more), (stronger, less) in pairwise(points):
            if less < keep:
                return weaker + (stronger - weaker) * (more - keep) / (more - less)
        return self.strengths[-1]
