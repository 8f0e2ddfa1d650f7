"""The optimisers that pSp and the autoencoder can train with."""

from typing import Any, Literal

import torch
from torch.optim.optimizer import ParamsT

OptimiserName = Literal["adam", "ranger"]


class Ranger(torch.optim.RAdam):
    """RAdam on centred gradients, under Lookahead, with the settings of pSp's and HAE's code.

    The slow weights are a slot of the optimiser's state, so that a checkpoint holds them.
    """

    LOOKAHEAD_EVERY, LOOKAHEAD_SHARE = 6, 0.5

    def __init__(self, parameters: ParamsT, lr: float) -> None:
        super().__init__(parameters, lr, betas=(0.95, 0.999), eps=1e-5)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        assert closure is None
        weights = [p for group in self.param_groups for p in group["params"] if p.grad is not None]
        for weight in weights:
            if weight.ndim > 1:
                weight.grad -= weight.grad.mean(tuple(range(1, weight.ndim)), keepdim=True)
        # RAdam makes its own slots only where it finds none.
        starts = {weight: weight.clone() for weight in weights if not self.state[weight]}
        super().step()
        for weight in weights:
            slots = self.state[weight]
            if weight in starts:
                slots["slow"] = starts[weight]
            if int(slots["step"]) % self.LOOKAHEAD_EVERY == 0:
                weight.copy_(slots["slow"].lerp_(weight, self.LOOKAHEAD_SHARE))


def make_optimiser(
    name: OptimiserName, parameters: ParamsT, lr: float, adam_betas: tuple[float, float] = (0.9, 0.999)
) -> torch.optim.Optimizer:
    return Ranger(parameters, lr) if name == "ranger" else torch.optim.Adam(parameters, lr, adam_betas, fused=True)
