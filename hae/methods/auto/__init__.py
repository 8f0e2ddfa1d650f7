"""The `auto` method: a mixture of the model's other edits, in the shares that scored best on held-out images."""

from typing import Any

from hae.methods.calibration import KEEP
from hae.methods.declaration import Declaration


def _implementation() -> Any:
    from hae.methods.auto.method import Auto

    return Auto


DECLARATION = Declaration("mixes the edits that suit the model's data", (KEEP,), _implementation, mixes=True)
