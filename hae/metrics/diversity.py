"""The mean perceptual distance over all pairs of a set, from one pass over its images.

LPIPS, like the ResNet distance, is a weighted squared distance between unit-length features. Its
mean over the pairs is therefore twice those features' variance: 128 passes in place of 16,256.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.data.images import to_signed
from hae.networks.perceptual import Lpips, ResnetDistance

PIXELS_PER_BATCH = 1 << 18
FIELD_SIDE = 32


def as_the_field_sees(pixels: Tensor) -> Tensor:
    """The published evaluations shrink to 32 px with no antialiasing, then scale to [-1, 1] a second time."""
    small = (F.interpolate(pixels.float(), FIELD_SIDE, mode="bilinear") + 0.5).floor()
    return 2 * to_signed(small) - 1


def _embed(distance: nn.Module, images: Tensor) -> Tensor:
    """Vectors [N, D] whose squared distances are `distance`'s."""
    weights: list[Tensor | float]
    if isinstance(distance, Lpips):
        maps = distance.metric.net(distance.metric.scaling_layer(images))
        weights = [head.model[-1].weight for head in distance.metric.lins]
    else:
        assert isinstance(distance, ResnetDistance)
        maps = distance.features(images)
        weights = [1 / len(maps)] * len(maps)
    scaled = (F.normalize(x) * (weight / x[0, 0].numel()) ** 0.5 for x, weight in zip(maps, weights, strict=True))
    return torch.cat([x.flatten(1) for x in scaled], 1)


@torch.no_grad()
def mean_pair_distance(distance: nn.Module, images: Tensor) -> float:
    """Images [N, 3, H, W]. One image alone has no variety."""
    n = len(images)
    if n == 1:
        return 0.0
    total, squares, first = torch.zeros((), dtype=torch.float64), 0.0, None
    for batch in images.split(max(PIXELS_PER_BATCH // images.shape[-1] ** 2, 1)):
        vectors = _embed(distance, batch).cpu()
        first = vectors[0] if first is None else first
        offsets = (vectors - first).double()  # Small numbers, so that little cancels below.
        total, squares = total + offsets.sum(0), squares + float(offsets.square().sum())
    return max(2 * (squares - float(total.square().sum()) / n) / (n - 1), 0.0)
