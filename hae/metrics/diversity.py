"""The mean perceptual distance over all pairs of a set, from one pass over its images.

LPIPS, like the ResNet distance, is a weighted squared distance between unit-length features. Its
mean over the pairs is therefore twice those features' variance: 128 passes in place of 16,256.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.images import to_signed
from hae.networks.perceptual import Lpips, ResnetDistance

PIXELS_PER_BATCH = 1 << 18
FIELD_SIDE = 32


def as_the_field_sees(pixels: Tensor) -> Tensor:
    """The published evaluations shrink to 32 px with no antialiasing, then scale to [-1, 1] a second time."""
    small = (F.interpolate(pixels.float(), FIELD_SIDE, mode="bilinear") + 0.5).floor()
    return 2 * to_signed(small) - 1


@torch.no_grad()
def mean_pair_distance(distance: Lpips | ResnetDistance, images: Tensor) -> float:
    """Images [N, 3, H, W]. One image alone has no variety."""
    n = len(images)
    if n == 1:
        return 0.0
    total = torch.zeros((), dtype=torch.float64)
    squares = 0.0
    first = None
    for batch in images.split(max(PIXELS_PER_BATCH // images.shape[-1] ** 2, 1)):
        vectors = distance.embedding(batch).cpu()
        first = vectors[0] if first is None else first
        offsets = (vectors - first).double()  # Small numbers, so that little cancels below.
        total = total + offsets.sum(0)
        squares = squares + float(offsets.square().sum())
    return max(2 * (squares - float(total.square().sum()) / n) / (n - 1), 0.0)
