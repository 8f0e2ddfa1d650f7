"""Images that a program holds as tensors or arrays."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hae.data.depth import OVERSHOOT
from hae.errors import require


def checked(images: Tensor) -> Tensor:
    """[..., C, H, W] on the CPU, with values from 0 to 255. Floats stay floats."""
    require(
        images.ndim >= 3 and images.shape[-3] in (1, 3) and images.numel(),
        f"an image tensor must be [C, H, W] or [N, C, H, W] with 1 or 3 channels, not {list(images.shape)}",
    )
    if images.dtype == torch.uint8:
        return images.cpu()
    require(images.is_floating_point(), f"an image must hold uint8 or floats, not {images.dtype}")
    low, high = map(float, images.detach().aminmax())
    require(
        low >= -OVERSHOOT and high <= 1 + OVERSHOOT,
        f"a float image must lie between 0 and 1, not {low:.3g} and {high:.3g}: normalise it afterwards",
    )
    return images.detach().cpu().float().clamp(0, 1) * 255


def as_pil(image: Tensor | np.ndarray) -> Image.Image:
    """From a tensor [C, H, W], or an array [H, W] or [H, W, C]."""
    if isinstance(image, np.ndarray):
        require(
            image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3)),
            f"an image array must be [H, W] or [H, W, C] with 1 or 3 channels, not {list(image.shape)}",
        )
        require(image.dtype.kind in "uf", f"an image must hold uint8 or floats, not {image.dtype}")
        image = torch.from_numpy(np.atleast_3d(image).copy()).permute(2, 0, 1)
    require(image.ndim <= 3, f"expected one image, not a tensor of {list(image.shape)}")
    pixels = checked(image)
    pixels = pixels.round().byte() if pixels.is_floating_point() else pixels
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())
