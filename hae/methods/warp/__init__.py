"""The `warp` method: move and relight the reference's own pixels, as similar seen images vary within their class."""

from hae.methods.calibration import KEEP
from hae.methods.declaration import Declaration

DECLARATION = Declaration(
    "moves and relights the photo's own pixels", (KEEP,), "hae.methods.warp.method:Warp", edits_pixels=True
)
