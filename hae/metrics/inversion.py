"""How much of an image the paper's encoder and generator lose. No `geodesic` edit brings that back."""

from torch import Tensor

POOR = 0.25


def inversion_error(pixels: Tensor, inversions: Tensor) -> Tensor:
    """For each image [N, 3, H, W], the squared error as a share of what its mean colour alone would leave."""
    error = (pixels.float() - inversions).square().mean((1, 2, 3))
    return error / pixels.float().var((2, 3), correction=0).mean(1).clamp_min(25)


def loss_in_words(lost: float) -> str:
    return f"{lost:.0%} of its variance is lost" if lost <= 1 else "its mean colour alone would be a closer likeness"
