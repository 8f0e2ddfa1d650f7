"""The settings of an edit, and the paper's edit: shrink to a radius, walk towards a partner, push back out.

The geodesic between two points stays in their plane through the centre. Pushed back out to
their radius, a point on it is therefore a turn of the first towards the second, and that turn is
computed here in closed form: it stays exact at the boundary, where Eq. 12 loses its digits.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from hae import ball
from hae.configs import ADDED
from hae.errors import require, require_at_least, require_between

# The paper rounds the boundary, 6.212606, to four decimals at most.
LARGEST_RADIUS = round(ball.BOUNDARY + 5e-5, 4)

Method = Literal["geodesic", "warp"]


@dataclass(frozen=True)
class Sampling:
    """How far an output strays from its reference.

    Args:
        method: `warp` moves and relights the reference's own pixels. `geodesic` is the paper's.
        radius: Of `geodesic`: distance from the ball's centre, up to 6.2126. Smaller gives more variety.
        step: Of `geodesic`: hyperbolic distance from the rescaled reference to the output.
        keep: Of `warp`: how often an output keeps its class, as a share of how often a real image does.
    """

    method: Method = "geodesic"
    radius: float = 6.21
    step: float = 8.0
    keep: float = field(default=0.9, metadata=ADDED)

    def __post_init__(self) -> None:
        require(self.method in get_args(Method), f"method must be 'warp' or 'geodesic', not {self.method!r}")
        require(0 < self.radius <= LARGEST_RADIUS, f"radius must be above 0 and at most 6.2126, not {self.radius}")
        require_at_least(0, step=self.step)
        require_between(0, 1, keep=self.keep)

    def asked(self, method: str | None, keep: float | None, radius: float | None, step: float | None) -> "Sampling":
        """With a caller's options in place of these defaults. One that belongs to a method selects that method."""
        given = {"method": method, "keep": keep, "radius": radius, "step": step}
        implied = {"geodesic"} if radius is not None or step is not None else set()
        implied |= {"warp"} if keep is not None else set()
        values = {"method": min(implied, default=self.method)} | {k: v for k, v in given.items() if v is not None}
        chosen = replace(self, **values)  # type: ignore[arg-type]
        require(implied <= {chosen.method}, "keep belongs to the method 'warp', and radius and step to 'geodesic'")
        return chosen

    @property
    def options(self) -> dict[str, float]:
        """The keywords of `generate` that ask for this edit."""
        return {"keep": self.keep} if self.method == "warp" else {"radius": self.radius, "step": self.step}


@dataclass(frozen=True)
class Calibration:
    """How well the `warp` method's strengths kept the validation classes.

    Attributes:
        strengths: In rising order.
        retentions: For each, as a share of `real`. They never rise.
        real: The share of the references themselves that the judge gave to their class.
    """

    strengths: tuple[float, ...]
    retentions: tuple[float, ...]
    real: float

    def strength(self, keep: float) -> float:
        """The greatest that reaches a retention, read between the measured points. Strength 0 is a copy."""
        points = [(0.0, 1.0), *zip(self.strengths, self.retentions, strict=True)]
        for (weaker, more), (stronger, less) in pairwise(points):
            if less < keep:
                return weaker + (stronger - weaker) * (more - keep) / (more - less)
        return self.strengths[-1]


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
    return direction * z.norm(dim=-1, keepdim=True) * (radius / ball.BOUNDARY)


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
        return torch.lerp(start, end, share) * (radius / ball.BOUNDARY)
    along, across, apart = _plane(start, end)
    return ball.rescale((share * apart).cos() * along + (share * apart).sin() * across, radius)
