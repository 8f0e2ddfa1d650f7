"""L-BFGS on many independent problems at once. torch.optim's would give them one history, step and stopping point."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

HISTORY = 12
WINDOW = 3
SUFFICIENT_DECREASE = 1e-4
MOST_REFUSALS = 10


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)


def minimise(
    evaluate: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    x: Tensor,
    first: tuple[Tensor, Tensor],
    smooth: Callable[[Tensor], Tensor],
    scale: Tensor,
    tolerance: float,
    iterations: int,
) -> tuple[Tensor, Tensor]:
    """Minimise non-negative functions of x [B, n, d]. Return the best points, and whether each has converged.

    One iteration evaluates each unfinished problem once. A step that does not lower the value, or that meets a NaN,
    is tried again shorter in the next.

    Args:
        evaluate: Given some problems' places and their points, returns the values [b] and the gradients.
        first: What it returns for x.
        smooth: Applies the inverse Hessian's first guess, which `scale` [B] multiplies.
        tolerance: A problem has converged when its last three steps together gained less than this share of its value.
    """
    best = x.clone()
    converged = torch.zeros(len(x), dtype=torch.bool, device=x.device)
    places = torch.arange(len(x), device=x.device)
    value, slope = first
    scale = scale[:, None, None]
    gains = value.new_full((len(x), WINDOW), torch.inf)
    step = torch.ones_like(value)
    refusals = torch.zeros_like(places)
    rounding = 4 * torch.finfo(x.dtype).eps
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=HISTORY)

    for iteration in range(iterations + 1):
        direction = -slope
        shares = []
        for moved, turned, weight in reversed(history):
            shares.append(weight * _dot(moved, direction))
            direction = direction.addcmul(shares[-1], turned, value=-1)
        direction = scale * smooth(direction)
        for moved, turned, weight in history:
            direction = direction.addcmul(shares.pop() - weight * _dot(turned, direction), moved)
        promised = -_dot(slope, direction).flatten()

        # At a kink, or within rounding, no step along the gradient gains anything: that is a minimum too.
        done = (gains.sum(1) <= tolerance * value) | (promised <= rounding * value) | (refusals >= MOST_REFUSALS)
        best[places] = x
        converged[places] = done
        if done.all() or iteration == iterations:
            break
        if done.any():
            places, x, value, slope, scale, gains, step, refusals, direction, promised = (
                rows[~done] for rows in (places, x, value, slope, scale, gains, step, refusals, direction, promised)
            )
            history = deque(((s[~done], y[~done], w[~done]) for s, y, w in history), HISTORY)

        moved = step[:, None, None] * direction
        new_value, new_slope = evaluate(places, x + moved)
        taken = (new_value <= value - SUFFICIENT_DECREASE * step * promised) & new_slope.isfinite().flatten(1).all(1)
        whole = taken[:, None, None]
        moved = torch.where(whole, moved, 0)
        turned = torch.where(whole, new_slope - slope, 0)
        curvature = _dot(moved, turned)
        spread = _dot(turned, smooth(turned))
        convex = curvature > rounding * (_dot(moved, moved) * _dot(turned, turned)).sqrt() + torch.finfo(x.dtype).tiny
        history.append((moved, turned, torch.where(convex, 1 / curvature, 0)))
        scale = torch.where(convex & (spread > 0), curvature / spread, torch.where(whole, 2 * scale, scale))

        parabola = (step * promised / (2 * (new_value - value + step * promised))).nan_to_num(0).clamp(0.1, 0.5)
        step = torch.where(taken, 1, step * parabola)
        refusals = torch.where(taken, 0, refusals + 1)
        gains = torch.where(taken[:, None], torch.cat([gains[:, 1:], (value - new_value)[:, None]], 1), gains)
        x = x + moved
        value = torch.where(taken, new_value, value)
        slope = torch.where(whole, new_slope, slope)
    return best, converged
