"""Whether a mirror image could be one of a data set's own. Pretrained networks cannot say: they learnt to ignore it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.photos import resize
from hae.seeding import shuffled

SIDE = 16
MOST_COMPARED = 1024
# Photos of flowers, objects, faces and steel give 0.06 or less, and characters 0.14 or more.
LARGEST_GAP = 0.1


def mirror_gap(thumbnails: Tensor, axis: int) -> float:
    """How much further mirrored images lie from their nearest other image than the images themselves do.

    It is 0 where they fit in as well, and 1 where they are as far from all images as two random ones are apart.
    """
    centred = thumbnails - thumbnails.mean((1, 2, 3), keepdim=True)
    plain = F.normalize(centred.flatten(1))
    mirrored = F.normalize(centred.flip(axis).flatten(1))
    between = torch.cdist(plain, plain)
    same_image = torch.eye(len(plain), dtype=torch.bool) | (between < 0.05)
    near = between.masked_fill(same_image, 2).amin(1).mean()
    far = torch.cdist(mirrored, plain).masked_fill(same_image, 2).amin(1).mean()
    return float((far - near) / (between.mean() - near).clamp_min(0.05))


def may_mirror(read: Callable[[Tensor], Tensor], rows: Tensor, seed: int, axis: int = -1) -> bool:
    """Whether a mirrored image looks like one of the data's own.

    `read` gives uint8 [N, 3, H, W] for some of the rows. The axis is -1 for left and right, -2 for up and down.
    """
    sample = shuffled(rows, seed, "mirror")[:MOST_COMPARED]
    thumbnails = torch.cat([resize(read(part), SIDE, SIDE) for part in sample.split(64)])
    return mirror_gap(thumbnails.float(), axis) < LARGEST_GAP
