"""The `warp` method: move and relight the reference's own pixels, as similar seen images vary within their class."""

from hae.methods.calibration import PIXEL_OPTIONS
from hae.methods.declaration import Declaration

DECLARATION = Declaration(
    "moves and relights the photo's own pixels", PIXEL_OPTIONS, "hae.methods.warp.method:Warp", edits_pixels=True
)
