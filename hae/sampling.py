"""The paper's edit: shrink to a radius, walk the geodesic towards a partner, push back out.

The geodesic between two points stays in their plane through the centre. Pushed back out to
their radius, a point on it is therefore a turn of the first towards the second, and that turn is
computed here in closed form: it stays exact at the rim, where Eq. 12 loses its digits.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from hae import ball
from hae.errors import require, require_at_least

# The paper rounds the rim, 6.212606, to four decimals at most.
LARGEST_RADIUS = round(ball.RIM + 5e-5, 4)


@dataclass(frozen=True)
class Sampling:
    """How far an output strays from its reference.

    Args:
        method: `geodesic` is the paper's.
        radius: Distance from the ball's centre, up to 6.2126. Smaller gives more variety, and keeps the class less.
        step: Hyperbolic distance from the rescaled reference to the output.
    """

    method: Literal["geodesic"] = "geodesic"
    radius: float = 6.21
    step: float = 8.0

    def __post_init__(self) -> None:
        require(self.method == "geodesic", f"method must be 'geodesic', not {self.method!r}")
        require(0 < self.radius <= LARGEST_RADIUS, f"radius must be above 0 and at most 6.2126, not {self.radius}")
        require_at_least(0, step=self.step)


def step_angle(radius: float, step: float) -> float:
    """The angle between two points of one radius that are `step` apart: sinh(d/2) = sinh(r) sin(θ/2).

    No two such points are further apart than twice the radius. A longer step gives a half turn.
    """
    return 2 * math.asin(math.sinh(min(step / 2, radius)) / math.sinh(radius))


def _plane(z: Tensor, partner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unit vectors along z and across it towards the partner, and the angle [..., 1] to the partner."""
    along, target = F.normalize(z, dim=-1), F.normalize(partner, dim=-1)
    cosine = (along * target).sum(-1, keepdim=True)
    across = target - cosine * along
    return along, F.normalize(across, dim=-1), torch.atan2(across.norm(dim=-1, keepdim=True), cosine)


def _at_radius(direction: Tensor, z: Tensor, radius: float, hyperbolic: bool) -> Tensor:
    if hyperbolic:
        return ball.rescale(direction, radius)
    # The paper defines no Euclidean edit. This one shrinks the decoder's input as the ball's does.
    return direction * z.norm(dim=-1, keepdim=True) * (radius / ball.RIM)


def shrink(z: Tensor, radius: float, hyperbolic: bool = True) -> Tensor:
    """Codes [..., dim] moved along their rays to the radius, with no turn."""
    return _at_radius(F.normalize(z, dim=-1), z, radius, hyperbolic)


def turn(z: Tensor, partner: Tensor, angle: float) -> Tensor:
    """Unit vectors at an angle from z [..., dim] towards the partner. One that is nearer is reached, not passed."""
    along, across, apart = _plane(z, partner)
    turned = apart.clamp(max=angle)
    return turned.cos() * along + turned.sin() * across


def perturb(z: Tensor, partner: Tensor, sampling: Sampling, hyperbolic: bool = True) -> Tensor:
    """Codes [..., dim] at the radius, a step away."""
    return _at_radius(turn(z, partner, step_angle(sampling.radius, sampling.step)), z, sampling.radius, hyperbolic)


def interpolate(start: Tensor, end: Tensor, count: int, radius: float, hyperbolic: bool = True) -> Tensor:
    """From one code [dim] to another: [count, dim], on the pushed-out geodesic, evenly spaced."""
    share = torch.linspace(0, 1, count, device=start.device, dtype=start.dtype)[:, None]
    if not hyperbolic:
        return torch.lerp(start, end, share) * (radius / ball.RIM)
    along, across, apart = _plane(start, end)
    return ball.rescale((share * apart).cos() * along + (share * apart).sin() * across, radius)
