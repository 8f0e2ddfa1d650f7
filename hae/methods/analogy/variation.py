"""How a data set's images vary, measured with no labels, so that `builtin` varies them no more than that."""

from dataclasses import dataclass

from torch import Tensor

from hae.edits.fields import centres
from hae.edits.registration import SIDE, log_grey, looseness

# Between these values of `registration`, the movement falls from the most to the least. Even the most is less than a
# lone photo gets: a data set is for a classifier, whose own augmentation comes on top.
LOOSE, REGISTERED = 0.15, 0.25
LEAST_MOVEMENT, MOST_MOVEMENT = 0.15, 0.5
# That augmentation crops, and so steps closer, which the test images do not. These edits make up for some of it.
STEP_BACK = 0.08
USUAL_LIGHT, STRONGEST_LIGHT = 0.2, 0.7


@dataclass(frozen=True)
class Variation:
    """The defaults suit a photo of which nothing is known.

    Attributes:
        movement: A factor on turns, shifts and bends. It is lowest where all subjects lie in one place.
        bend: A further factor on bends. A data set's classes may differ in being straight, so its edits have none.
        step_back: The mean logarithm of the factor by which a subject shrinks.
        light: The greatest change in the gain's logarithm from the frame's centre to its side.
    """

    movement: float = 1.0
    bend: float = 1.0
    step_back: float = 0.0
    light: float = USUAL_LIGHT


def measure_variation(pixels: Tensor) -> Variation:
    """From uint8 images [N, 3, H, W]."""
    line = centres(SIDE, pixels.device)
    slopes = log_grey(pixels).mean(1) @ line / (line @ line)
    return Variation(
        movement=round(max(MOST_MOVEMENT * looseness(pixels, LOOSE, REGISTERED), LEAST_MOVEMENT), 2),
        bend=0.0,
        step_back=STEP_BACK,
        light=round(min(max(float(slopes.std()), USUAL_LIGHT), STRONGEST_LIGHT), 2),
    )
