"""The pixel loss (Eq. 8)."""

import torch
from torch import Tensor


def pixel_loss(drawn: Tensor, real: Tensor) -> Tensor:
    """Mean squared error, with no charge for going past white or black where the real pixel is that.

    Saving clamps those values to the right one. Charging for them would keep a flat white
    background hovering just below white, as a faint pattern.
    """
    error = drawn - real
    return torch.where((real.abs() == 1) & (error * real > 0), 0, error).square().mean()
