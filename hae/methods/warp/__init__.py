"""The `warp` method: move and relight the reference's own pixels, as similar seen images vary within their class."""

from typing import Any

from hae.methods.calibration import KEEP
from hae.methods.declaration import Declaration


def _implementation() -> Any:
    from hae.methods.warp.method import Warp

    return Warp


DECLARATION = Declaration("moves and relights the photo's own pixels", (KEEP,), _implementation, edits_pixels=True)
