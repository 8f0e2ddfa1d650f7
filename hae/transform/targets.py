"""Move an image's masks and boxes as a field moves its pixels."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from hae.edits.fields import Field, read_points

# An image with no more colours than this is taken for a map of classes.
MOST_MASK_COLOURS = 32
# In pixels. A thinner box could lie between the points that a field reads.
THINNEST_BOX = 3.0


def _nearest_pixels(field: Field, height: int, width: int) -> Tensor:
    """[H, W]: the flat index of the pixel that each output pixel is read from."""
    indices = torch.arange(height * width, dtype=torch.float64).view(1, 1, height, width)
    points = read_points(field, height, width)[None].double()
    return F.grid_sample(indices, points, "nearest", "reflection", align_corners=False)[0, 0].long()


def move_mask(mask: Tensor, field: Field) -> Tensor:
    """[..., H, W], with no new values."""
    indices = _nearest_pixels(field, *mask.shape[-2:])
    return mask.flatten(-2)[..., indices.to(mask.device)]


def move_values(values: np.ndarray, field: Field) -> np.ndarray:
    """[H, W, ...], with no new values."""
    indices = _nearest_pixels(field, *values.shape[:2])
    return values.reshape(-1, *values.shape[2:])[indices.numpy()]


def move_mask_image(mask: Image.Image, field: Field) -> Image.Image:
    """The same for a PIL image, which keeps its mode and palette."""
    values = move_values(np.asarray(mask), field)
    moved = mask.copy()
    moved.frombytes(np.packbits(values, axis=1).tobytes() if mask.mode == "1" else values.tobytes())
    return moved


def has_few_colours(image: Image.Image) -> bool:
    if image.mode.startswith("I;16"):
        image = image.convert("I")
    return image.getcolors(MOST_MASK_COLOURS) is not None


def move_boxes(boxes: Tensor, field: Field, height: int, width: int) -> Tensor:
    """[N, 4] as XYXY: each around the output pixels that were read from inside it. One that has left is empty."""
    sources = (read_points(field, height, width) + 1) / 2 * torch.tensor([width, height])
    moved = torch.zeros(len(boxes), 4)
    for index, box in enumerate(boxes.cpu().float()):
        size = box[2:] - box[:2]
        margin = (THINNEST_BOX - size).clamp_min(0) / 2
        inside = ((sources >= box[:2] - margin) & (sources < box[2:] + margin)).all(2)
        if (size <= 0).any() or not inside.any():
            continue
        columns = inside.any(0).nonzero()
        rows = inside.any(1).nonzero()
        low = torch.cat([columns[0], rows[0]])
        high = torch.cat([columns[-1], rows[-1]]) + 1
        new_size = torch.maximum(high - low - 2 * margin, torch.minimum(size, high - low))
        moved[index] = torch.cat([low + high - new_size, low + high + new_size]) / 2
    if not boxes.is_floating_point():
        moved = (moved + 0.5).floor()
    return moved.to(boxes)
