"""Images that a program holds as tensors or arrays."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hae.data.depth import editing_range
from hae.data.rasters import MOST_BANDS, Bands, preview
from hae.data.sizes import require_readable
from hae.data.source_config import Range
from hae.errors import require

# A bicubic resize rings past 0 and 1 beside sharp edges. A normalised image is further out, or out in many places.
LARGEST_OVERSHOOT = 0.5
LARGEST_MEAN_OVERSHOOT = 0.05


def require_image(images: Tensor) -> None:
    """Refuse what is not [..., C, H, W] of uint8, uint16, or floats from 0 to 1."""
    shape = list(images.shape)
    channels = shape[-3] if images.ndim >= 3 and images.numel() else 0
    channels_last = channels > 4 and shape[-1] <= 4
    require(
        1 <= channels <= MOST_BANDS and not channels_last,
        f"an image tensor must be [C, H, W] or [N, C, H, W] with 1 to {MOST_BANDS} channels, not {shape}",
    )
    require_readable(shape[-1], shape[-2])
    if images.dtype in (torch.uint8, torch.uint16):
        return
    require(images.is_floating_point(), f"an image must hold uint16, uint8 or floats, not {images.dtype}")
    images = images.detach()
    low, high = map(float, images.aminmax())
    if low >= 0 and high <= 1:
        return
    overshoot = (images - images.clamp(0, 1)).abs()
    require(
        overshoot.max() <= LARGEST_OVERSHOOT and overshoot.mean() <= LARGEST_MEAN_OVERSHOOT,
        f"a float image must lie between 0 and 1, not {low:.3g} and {high:.3g}: normalise it afterwards",
    )


def as_array(image: Tensor) -> np.ndarray:
    """An array [H, W, C] of an image [C, H, W]. Floats become float32 from 0 to 1."""
    image = image.detach().cpu()
    if image.is_floating_point():
        image = image.float().clamp(0, 1)
    return image.permute(1, 2, 0).numpy()


def array_range(values: np.ndarray, given: Range | None) -> Range:
    """The black and white of what `as_array` gives."""
    if values.dtype.kind == "f":
        return 0.0, 1.0
    return editing_range(values[..., : Bands.counted(values.shape[2]).colours], given)


def as_pil(image: Tensor | np.ndarray, levels: Range | None = None) -> Image.Image:
    """An 8-bit image from a tensor [C, H, W], or from an array [H, W] or [H, W, C]."""
    if isinstance(image, np.ndarray):
        require(
            image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4),
            f"an image array must be [H, W] or [H, W, C] with 1 to 4 channels, not {list(image.shape)}",
        )
        require(image.dtype.kind in "uf", f"an image must hold uint16, uint8 or floats, not {image.dtype}")
        image = torch.from_numpy(np.atleast_3d(image).copy()).permute(2, 0, 1)
    require(image.ndim <= 3, f"expected one image, not a tensor of {list(image.shape)}")
    require_image(image)
    values = as_array(image)
    return preview(values, Bands.counted(len(image)), array_range(values, levels))
