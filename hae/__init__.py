"""Few-shot image generation by hyperbolic attribute editing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hae import geometry
    from hae.data.images import read_image
    from hae.importing import import_checkpoint
    from hae.model import load
    from hae.training.own_loss import own_loss

__all__ = ["geometry", "import_checkpoint", "load", "own_loss", "read_image"]
__version__ = "0.1.0"

_HOMES = {
    "import_checkpoint": "hae.importing",
    "load": "hae.model",
    "own_loss": "hae.training.own_loss",
    "read_image": "hae.data.images",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `hae --help` does not wait for torch."""
    if name == "geometry":
        return import_module("hae.geometry")
    if name not in _HOMES:
        raise AttributeError(f"module 'hae' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
