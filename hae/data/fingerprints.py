"""A number for each training image, by which a model can tell that it has seen one."""

import hashlib

import torch
from torch import Tensor

from hae.seeding import derive_seed

# Their place among a model's weights.
GROUP, NAME = "data", "fingerprints"


def fingerprints(pixels: Tensor) -> Tensor:
    """[N], for squares [N, 3, H, W] as the model reads them."""
    return torch.tensor(
        [derive_seed(hashlib.sha256(each.numpy().tobytes()).digest()) for each in pixels], dtype=torch.long
    )
