"""Move an image's masks and boxes as a field moves its pixels. `points` are those of `read_points`."""

import torch
import torch.nn.functional as F
from torch import Tensor


def moved_mask(mask: Tensor, points: Tensor) -> Tensor:
    """[..., H, W], with no new values."""
    height, width = mask.shape[-2:]
    numbers = torch.arange(height * width, dtype=torch.float64).view(1, 1, height, width)
    places = F.grid_sample(numbers, points[None].double(), "nearest", "reflection", align_corners=False)[0, 0]
    return mask.flatten(-2)[..., places.long().to(mask.device)]


def _in_pixels(points: Tensor) -> Tensor:
    return (points + 1) / 2 * points.new_tensor(points.shape[1::-1])


def moved_boxes(corners: Tensor, points: Tensor) -> Tensor:
    """[N, 4] as XYXY: each around the output pixels that were read from inside it. One that has left is empty."""
    sources, found = _in_pixels(points), torch.zeros(len(corners), 4)
    for box, moved in zip(corners.cpu(), found, strict=True):
        inside = ((sources >= box[:2]) & (sources < box[2:])).all(2)
        if len(rows := inside.any(1).nonzero()):
            columns = inside.any(0).nonzero()
            moved.copy_(torch.cat([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]))
    return found.to(corners)
