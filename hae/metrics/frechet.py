"""The Fréchet distance between Gaussians fitted to two sets of features."""

import torch
from torch import Tensor


def _covariance_root(features: Tensor) -> Tensor:
    """R with R^T R equal to the sample covariance, and at most min(N, D) rows."""
    return torch.linalg.qr((features - features.mean(0)) / (len(features) - 1) ** 0.5, mode="r").R


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """The squared distance, as FID reports it, between features [N, D] and [M, D].

    The trace of sqrt(Σa Σb) is the nuclear norm of Ra Rb^T. That needs no matrix square root,
    so it stays exact where there are fewer samples than features.
    """
    a, b = a.cpu().double(), b.cpu().double()
    root_a, root_b = _covariance_root(a), _covariance_root(b)
    shared = torch.linalg.matrix_norm(root_a @ root_b.T, "nuc")
    traces = root_a.square().sum() + root_b.square().sum()
    return max(float(torch.dist(a.mean(0), b.mean(0)) ** 2 + traces - 2 * shared), 0.0)
