"""The `auto` method: a mixture of the model's other edits, in the shares that scored best on held-out images."""

from hae.methods.calibration import PIXEL_OPTIONS
from hae.methods.declaration import Declaration

DECLARATION = Declaration(
    "mixes the edits that suit the model's data", PIXEL_OPTIONS, "hae.methods.auto.method:Auto", mixes=True
)
