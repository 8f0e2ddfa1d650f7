"""The optimisers that pSp and the autoencoder can train with."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

OptimiserName = Literal["adam", "ranger"]


class Ranger(torch.optim.Optimizer):
    """RAdam on centred gradients, under Lookahead, with the settings of pSp's and HAE's code.

    It decides all that depends on the step count on the device, so a graph can hold it. The slow weights are a slot
    of its state, so a checkpoint holds them.
    """

    BETA1, BETA2, EPSILON = 0.95, 0.999, 1e-5
    LOOKAHEAD_EVERY, LOOKAHEAD_SHARE = 6, 0.5

    def __init__(self, parameters: ParamsT, lr: float) -> None:
        # With `fused`, torch loads a checkpoint's step counts onto the weights' device.
        super().__init__(parameters, {"lr": lr, "fused": True})

    def _slots(self, weight: Tensor) -> dict[str, Tensor]:
        if not self.state[weight]:
            self.state[weight] = {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
                "slow": weight.clone(),
            }
        return self.state[weight]

    def _rectification(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """Whether the second moment can be trusted yet, and the factor of its inverse root if so."""
        decay = step * math.log(self.BETA2)
        longest = 2 / (1 - self.BETA2) - 1
        length = longest - 2 * step / torch.expm1(-decay)
        variance = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        return length > 5, (variance * -torch.expm1(decay)).sqrt()

    def _step_group(self, weights: list[Tensor], gradients: list[Tensor], lr: Tensor | float) -> None:
        slots = [self._slots(weight) for weight in weights]
        steps, means, squares, slow = (
            [each[name] for each in slots] for name in ("step", "exp_avg", "exp_avg_sq", "slow")
        )
        for gradient in gradients:
            if gradient.ndim > 1:
                gradient -= gradient.mean(tuple(range(1, gradient.ndim)), keepdim=True)
        torch._foreach_add_(steps, 1)
        torch._foreach_lerp_(means, gradients, 1 - self.BETA1)
        torch._foreach_mul_(squares, self.BETA2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - self.BETA2)

        step = steps[0]
        rate = lr / -torch.expm1(step * math.log(self.BETA1))
        adaptive, rectification = self._rectification(step)
        adaptive_rate = torch.where(adaptive, rate * rectification, 0)
        plain_rate = torch.where(adaptive, 0, rate)
        looks_ahead = (step % self.LOOKAHEAD_EVERY == 0).to(step.dtype)
        slow_share = looks_ahead * self.LOOKAHEAD_SHARE
        for weight, mean, square, slow_weight in zip(weights, means, squares, slow, strict=True):
            rates = torch.addcdiv(plain_rate, adaptive_rate, square.sqrt().add_(self.EPSILON))
            weight.addcmul_(mean, rates, value=-1)
            slow_weight.lerp_(weight, slow_share)
            weight.lerp_(slow_weight, looks_ahead)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        assert closure is None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            self._step_group(weights, [weight.grad for weight in weights], group["lr"])


def make_optimiser(
    name: OptimiserName, parameters: ParamsT, lr: float, adam_betas: tuple[float, float] = (0.9, 0.999)
) -> torch.optim.Optimizer:
    return Ranger(parameters, lr) if name == "ranger" else torch.optim.Adam(parameters, lr, adam_betas, fused=True)
