"""The paper's edit: shrink to a radius, walk towards a partner, push back out.

The geodesic between two points stays in their plane through the centre. Pushed back out to
their radius, a point on it is therefore a turn of the first towards the second, and that turn is
computed here in closed form: it stays exact at the boundary, where Eq. 12 loses its digits.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from hae import ball


def _at_radius(direction: Tensor, z: Tensor, radius: float, hyperbolic: bool) -> Tensor:
    if hyperbolic:
        return ball.rescale(direction, radius)
    # The paper defines no Euclidean edit. This one shrinks the decoder's input as the ball's does.
    return direction * z.norm(dim=-1, keepdim=True) * (radius / ball.BOUNDARY)


def shrink(z: Tensor, radius: float, hyperbolic: bool = True) -> Tensor:
    """Codes [..., dim] moved along their rays to the radius, with no turn."""
    return _at_radius(F.normalize(z, dim=-1), z, radius, hyperbolic)


def turned(z: Tensor, partner: Tensor, radius: float, angle: float, hyperbolic: bool = True) -> Tensor:
    return _at_radius(ball.turn(z, partner, angle), z, radius, hyperbolic)


def perturb(z: Tensor, partner: Tensor, radius: float, step: float, hyperbolic: bool = True) -> Tensor:
    """Codes [..., dim] at the radius, a step away."""
    return turned(z, partner, radius, ball.step_angle(radius, step), hyperbolic)


def unshrunk(relatives: Tensor, parent_radius: float, hyperbolic: bool) -> Tensor:
    """A Euclidean edit scales the length that it is given, so a relative must get its full length back first."""
    return relatives if hyperbolic else relatives * ball.BOUNDARY / parent_radius


def interpolate(start: Tensor, end: Tensor, count: int, radius: float, hyperbolic: bool = True) -> Tensor:
    """Evenly spaced codes [count, dim] from one code [dim] to another, on the pushed-out geodesic."""
    share = torch.linspace(0, 1, count, device=start.device, dtype=start.dtype)[:, None]
    if not hyperbolic:
        return torch.lerp(start, end, share) * (radius / ball.BOUNDARY)
    along, across, angle = ball.plane(start, end)
    return ball.rescale((share * angle).cos() * along + (share * angle).sin() * across, radius)
