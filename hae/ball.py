"""The Poincaré ball of curvature -1. Points are [..., dim], in float32 or better.

A *radius* is a hyperbolic distance from the centre, 2 artanh |z|.
"""

import math
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# geoopt would choose the margin by dtype, which would move the boundary to 12.2 in float64.
MARGIN = 4e-3
BOUNDARY = 2 * math.atanh(1 - MARGIN)


def _gyro() -> ModuleType:
    """geoopt's functions. They are imported on first use: that takes half a second, and `warp` generates without."""
    from hae.plain_geoopt import geoopt

    return geoopt.manifolds.stereographic.math


def _curvature(like: Tensor) -> Tensor:
    """The curvature, on the CPU for any device: geoopt branches on it, which would wait for a GPU."""
    return torch.tensor(-1.0, dtype=like.dtype, device="cpu")


def project(z: Tensor) -> Tensor:
    """Pull points beyond the boundary back onto it."""
    return _gyro().project(z, k=_curvature(z), eps=MARGIN)


def exp0(v: Tensor) -> Tensor:
    """Eq. 15 at the centre, with no projection: a long vector lands on the unit sphere."""
    return _gyro().expmap0(v, k=_curvature(v))


def log0(z: Tensor) -> Tensor:
    return _gyro().logmap0(z, k=_curvature(z))


def add(x: Tensor, y: Tensor) -> Tensor:
    """Möbius addition."""
    return _gyro().mobius_add(x, y, k=_curvature(x))


def distance(x: Tensor, y: Tensor) -> Tensor:
    """Eq. 2. Two points on the boundary need float64."""
    return _gyro().dist(x, y, k=_curvature(x))


def distances(z: Tensor) -> Tensor:
    """Eq. 2 between all points [N, dim], in float64, in a form that keeps its digits at the boundary."""
    z = z.double()
    room = (1 - z.square().sum(1)).sqrt()
    chords = torch.cdist(z, z, compute_mode="donot_use_mm_for_euclid_dist")
    return 2 * (chords / (room[:, None] * room)).asinh()


def radius(z: Tensor) -> Tensor:
    return _gyro().dist0(z, k=_curvature(z))


def rescale(z: Tensor, to_radius: float) -> Tensor:
    """Move z along its ray to a radius. The centre has no ray, and stays."""
    return math.tanh(to_radius / 2) * F.normalize(z, dim=-1)


def geodesic(x: Tensor, y: Tensor, t: Tensor) -> Tensor:
    """Eq. 12: the point a fraction t [..., 1] of the way from x to y."""
    return _gyro().geodesic(t, x, y, k=_curvature(x))


def step_angle(radius: float, step: float) -> float:
    """The angle between two points of one radius that are `step` apart: sinh(d/2) = sinh(r) sin(θ/2).

    No two such points are further apart than twice the radius. A longer step gives a half turn.
    """
    return 2 * math.asin(math.sinh(min(step / 2, radius)) / math.sinh(radius))


def plane(z: Tensor, partner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unit vectors along z and across it towards the partner, and the angle [..., 1] to the partner."""
    along = F.normalize(z, dim=-1)
    target = F.normalize(partner, dim=-1)
    cosine = (along * target).sum(-1, keepdim=True)
    across = target - cosine * along
    return along, F.normalize(across, dim=-1), torch.atan2(across.norm(dim=-1, keepdim=True), cosine)


def turn(z: Tensor, partner: Tensor, angle: float) -> Tensor:
    """Unit vectors at an angle from z [..., dim] towards the partner. One that is nearer is reached, not passed."""
    along, across, between = plane(z, partner)
    turned = between.clamp(max=angle)
    return turned.cos() * along + turned.sin() * across


def relatives_angle(parent_radius: float) -> float:
    """The angle from a parent to its relatives, a step of 7 away (Appendix F): 16° at radius 5.5, and 43° at 4.5."""
    return step_angle(parent_radius, 7.0)


class MobiusLinear(nn.Module):
    """Eq. 4: Euclidean features [N, dim] to the ball, as exp0(W v) ⊕ b.

    That equals (W ⊗ exp0(v)) ⊕ b, without the first map's saturation.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(dim, dim) * 0.01)
        self.bias = nn.Parameter(torch.zeros(dim))

    def forward(self, v: Tensor) -> Tensor:
        return project(add(exp0(F.linear(v, self.weight)), self.bias))


class HyperbolicMlr(nn.Module):
    """Eq. 6: ball points [N, dim] to logits [N, classes].

    Class k is the hyperplane through p = exp0(offsets[k]) whose normal is normals[k], carried
    from the centre to p. That transport cancels the equation's conformal factor, leaving 2.
    """

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.empty(classes, dim).uniform_(-(dim**-0.5), dim**-0.5))
        self.normals = nn.Parameter(torch.empty(classes, dim).uniform_(-(dim**-0.5), dim**-0.5))

    def forward(self, z: Tensor) -> Tensor:
        # With u = -p ⊕ z, the addition's denominator cancels out of <u, a> / (1 - |u|²). Two
        # matrix products remain, and no [N, classes, dim] tensor.
        p = project(exp0(self.offsets))
        a = F.normalize(self.normals, dim=1)
        if z.is_cuda:  # The products would be in TF32, which is too coarse near the boundary.
            z = z.double()
            p = p.double()
            a = a.double()
        zz = z.square().sum(1, keepdim=True)
        pp = p.square().sum(1)
        along = z @ a.T - (1 - 2 * z @ p.T + zz) * (p * a).sum(1) / (1 - pp)
        return 2 * self.normals.norm(dim=1) * torch.asinh(2 * along / (1 - zz)).to(self.normals.dtype)
