"""Apply a smooth edit, which a network predicted on a small copy, to an image of any size."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.photos import resize

# Pixels that are resampled together. It bounds the memory, whatever the image's size.
PIXELS_PER_BAND = 1 << 20
# The source is low-pass filtered for this quantile of the local zoom, if that shrinks it by more than the least.
ZOOM_QUANTILE, LEAST_ZOOM_OUT = 0.75, 1.05


@dataclass(frozen=True)
class Field:
    """output = exp(log_gain) · source(affine · (x, y, 1) + flow) + offset. Both axes and the values span -1 to 1.

    The gain is taken from black. Each map is stretched over the whole frame.

    Attributes:
        affine: [2, 3].
        flow: [2, h, w].
        log_gain: [3, h, w], and `offset` likewise.
    """

    affine: Tensor
    flow: Tensor
    log_gain: Tensor
    offset: Tensor


def _centres(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, device=device) * 2 + 1) / count - 1


def _upsampling(source: int, target: int, device: torch.device) -> Tensor:
    """Bicubic interpolation along one axis, as a matrix [target, source]."""
    identity = torch.eye(source, device=device)[None, None]
    return F.interpolate(identity, (target, source), mode="bicubic", antialias=target < source)[0, 0]


def _zoom_out(field: Field, height: int, width: int) -> list[float]:
    """How many of the source's pixels an output pixel spans, along the source's x and y."""
    h, w = field.flow.shape[1:]
    down, across = torch.gradient(field.flow, spacing=(2 / h, 2 / w), dim=(1, 2))
    jacobian = field.affine[:, :2, None] + torch.stack([across, down], 1).flatten(2)
    sides = jacobian.new_tensor([width, height])
    spans = (jacobian * (sides[:, None] / sides)[..., None]).norm(dim=1).quantile(ZOOM_QUANTILE, 1)
    return [span if span > LEAST_ZOOM_OUT else 1.0 for span in spans.tolist()]


def apply_field(field: Field, frame: Tensor) -> Tensor:
    """From uint8 [1, C, H, W] on the CPU to [3, H, W]. One channel stays grey."""
    (_, channels, height, width), device = frame.shape, field.flow.device
    zoom_x, zoom_y = _zoom_out(field, height, width)
    source = resize(frame, max(round(height / zoom_y), 1), max(round(width / zoom_x), 1)).to(device).float()
    light = [each.mean(0, keepdim=True) if channels == 1 else each for each in (field.log_gain, field.offset)]
    # Each map is upsampled across once, and then down for one band of rows at a time.
    maps = [
        (_upsampling(each.shape[1], height, device), each @ _upsampling(each.shape[2], width, device).T)
        for each in (field.flow, *light)
    ]
    x, y, affine = _centres(width, device), _centres(height, device)[:, None], field.affine[..., None, None]
    result, rows = torch.empty(height, width, channels, dtype=torch.uint8), max(PIXELS_PER_BAND // width, 1)
    for top in range(0, height, rows):
        band = slice(top, top + rows)
        flow, log_gain, offset = (down[band] @ across for down, across in maps)
        grid = (flow + affine[:, 0] * x + (affine[:, 1] * y[band] + affine[:, 2])).permute(1, 2, 0)
        # On a CPU, grid_sample shares out only its batch among the threads, so each row is an item.
        moved = F.grid_sample(source.expand(len(grid), -1, -1, -1), grid[:, None], "bicubic", "reflection", False)
        relit = torch.addcmul(127.5 * offset, moved[:, :, 0].transpose(0, 1), log_gain.exp_())
        result[band] = relit.round_().clamp_(0, 255).byte().permute(1, 2, 0).cpu()
    return result.permute(2, 0, 1).expand(3, -1, -1)
