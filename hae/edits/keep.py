"""The options of the methods that edit pixels, and the measured curve that turns `keep` into a strength."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from hae.edits.options import Option
from hae.errors import require_between

USUAL_KEEP, STRONGEST = 0.9, 4
KEEP = Option(
    "keep",
    USUAL_KEEP,
    (0, 1),
    "How often an output keeps its class, relative to a real image. 1 gives a copy, and lower gives more variety.",
    lambda keep: require_between(0, 1, keep=keep),
)
STRENGTH = Option(
    "strength",
    None,
    (0, 2),
    "The size of the edit, in place of keep. 0 gives a copy, and 1 a usual edit.",
    lambda strength: require_between(0, STRONGEST, strength=strength),
    replaces="keep",
)
MIRROR = Option(
    "mirror", None, help="Whether outputs may be mirror images, where the model's data allows it.", kind=bool
)
PIXEL_OPTIONS = (KEEP, STRENGTH, MIRROR)


def keep_scale(keep: float, least_measured: float = 1.0) -> float:
    """A factor on the strongest measured edit, which had the retention `least_measured`.

    Among a few easy classes no edit loses the class, so measuring cannot order the edits. This factor does: it is 0
    at a keep of 1, is 1 from the usual keep down to the measured one, and then grows, to at most 2.
    """
    if keep >= USUAL_KEEP:
        return ((1 - keep) / (1 - USUAL_KEEP)) ** 0.5
    return max((1 - keep) / (1 - min(least_measured, USUAL_KEEP)), 1.0) ** 0.3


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
        """The greatest that reaches a retention, read between the measured points. It falls as `keep` rises."""
        limit = self.strengths[-1] * keep_scale(keep, self.retentions[-1])
        points = [(0.0, 1.0), *zip(self.strengths, self.retentions, strict=True)]
        for (weaker, more), (stronger, less) in pairwise(points):
            if less < keep:
                return min(weaker + (stronger - weaker) * (more - keep) / (more - less), limit)
        return limit


def strength_of(options: Mapping[str, Any], curve: Calibration | None) -> float:
    """With no curve, `keep` only scales the edit."""
    if "strength" in options:
        return options["strength"]
    return curve.strength(options["keep"]) if curve else keep_scale(options["keep"])
