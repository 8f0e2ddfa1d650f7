"""The `analogy` method: a new composition from the reference's own pixels, with no training."""

from hae.methods.calibration import PIXEL_OPTIONS
from hae.methods.declaration import Declaration

DECLARATION = Declaration(
    "rearranges the photo's own pixels into a new composition",
    PIXEL_OPTIONS,
    "hae.methods.analogy.method:Analogy",
    edits_pixels=True,
)
