"""Whether a data set's subjects all lie in one place, as aligned faces do. It is measured with no labels."""

import torch.nn.functional as F
from torch import Tensor

from hae.data.photos import resize
from hae.edits.fields import blur

SIDE = 32


def log_grey(pixels: Tensor) -> Tensor:
    """Thumbnails [N, SIDE, SIDE] of uint8 images [N, 3, H, W]."""
    return (resize(pixels, SIDE, SIDE).float().mean(1) + 8).log()


def registration(pixels: Tensor) -> float:
    """The mean correlation of each image's detail with the mean of the other images' detail."""
    grey = log_grey(pixels)
    detail = F.normalize((grey - blur(grey, 2.0)).flatten(1))
    return float(F.cosine_similarity(detail, detail.sum(0) - detail).mean())


def looseness(pixels: Tensor, loose: float, registered: float) -> float:
    """1 up to a `registration` of `loose`, falling to 0 at `registered`."""
    return min(max((registered - registration(pixels)) / (registered - loose), 0.0), 1.0)
