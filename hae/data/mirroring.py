"""Whether a mirror image could be one of a data set's own. Pretrained networks cannot say: they learnt to ignore it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.photos import resize

SIDE, MIRROR_LIMIT = 16, 0.1


def mirror_gap(pixels: Tensor, axis: int = -1) -> float:
    """How much further mirrored images [N, 3, H, W] lie from their nearest other image than the images themselves do.

    It is 0 where they fit in as well, and 1 where they are as far from all images as two random ones are apart.
    """
    small = resize(pixels, SIDE, SIDE).float()
    plain, mirrored = (F.normalize((x - x.mean((1, 2, 3), keepdim=True)).flatten(1)) for x in (small, small.flip(axis)))
    between, crossed = torch.cdist(plain, plain), torch.cdist(mirrored, plain)
    own = torch.eye(len(plain), dtype=torch.bool) | (between < 0.05)  # An image and its copies.
    near, far = (each.masked_fill(own, 2).amin(1).mean() for each in (between, crossed))
    return float((far - near) / (between.mean() - near).clamp_min(0.05))
