"""Codes of many dimensions, as points of the unit disk."""

import torch
import torch.nn.functional as F
from torch import Tensor


class Disk:
    """The plane through the centre and a reference [dim] along which some other codes [N, dim] spread the most.

    The reference lies straight above the centre, at its true radius. Euclidean codes are scaled to fit.
    """

    def __init__(self, reference: Tensor, others: Tensor, hyperbolic: bool) -> None:
        reference = reference.double()
        others = others.double()
        up = F.normalize(reference, dim=0)
        rest = others - (others @ up)[:, None] * up
        right = torch.linalg.svd(rest, full_matrices=False).Vh[0]
        right = F.normalize(right - (right @ up) * up, dim=0)
        self._axes = torch.stack([right, up], 1)
        self.hyperbolic = hyperbolic
        self._scale = max(float(others.norm(dim=1).max()), float(reference.norm()), 1e-12)

    def place(self, codes: Tensor) -> Tensor:
        """[N, 2]: each code's nearest point in the plane, by the space's own distance."""
        codes = codes.double()
        if not self.hyperbolic:
            points = codes @ self._axes / self._scale
            return points / points.norm(dim=1, keepdim=True).clamp_min(1)
        # In Klein's model of the ball, that nearest point is the orthogonal projection.
        klein = 2 * codes / (1 + codes.square().sum(1, keepdim=True)) @ self._axes
        return klein / (1 + (1 - klein.square().sum(1, keepdim=True)).clamp_min(0).sqrt())
