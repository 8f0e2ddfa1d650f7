"""The `analogy` method: a new composition from the reference's own pixels, with no training."""

from typing import Any

from hae.methods.calibration import KEEP
from hae.methods.declaration import Declaration


def _implementation() -> Any:
    from hae.methods.analogy.method import Analogy

    return Analogy


DECLARATION = Declaration(
    "rearranges the photo's own pixels into a new composition", (KEEP,), _implementation, edits_pixels=True
)
