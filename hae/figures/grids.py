"""Images side by side."""

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from hae.data.images import to_pil

GAP_GREY = 208


def grid(pixels: Tensor) -> Image.Image:
    """uint8 [rows, columns, 3, H, W] as one image, with a line between the cells."""
    cells = F.pad(pixels, (0, 1, 0, 1), value=GAP_GREY)
    return to_pil(torch.einsum("rcxhw->xrhcw", cells).flatten(3, 4).flatten(1, 2)[None, :, :-1, :-1])[0]
