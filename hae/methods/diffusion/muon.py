"""The Muon optimiser, in a form that a CUDA graph can hold."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from hae.iterables import grouped

MOMENTUM = 0.95
# Of the quintic Newton-Schulz iteration.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
ITERATIONS = 5
# The root mean square of a usual step of AdamW, over its rate. With it the two optimisers can share a rate.
ADAMW_RMS = 0.2


def _orthogonalised(matrices: Tensor) -> Tensor:
    """[N, rows, columns], with singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=LINEAR)
    return matrices


class Muon(torch.optim.Optimizer):
    """The update of torch.optim.Muon with `match_rms_adamw`, on all matrices of one shape together.

    torch's own reads a tensor rate's value on the host, which a graph cannot do. It also iterates in bfloat16 where
    that is emulated: here `dtype` chooses.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    def _momentum(self, weight: Tensor) -> Tensor:
        if "momentum" not in self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        return self.state[weight]["momentum"]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for shape, weights in grouped((weight.shape, weight) for weight in group["params"]).items():
                gradients = [weight.grad for weight in weights]
                momenta = [self._momentum(weight) for weight in weights]
                torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
                ahead = torch.stack(gradients).lerp(torch.stack(momenta), MOMENTUM)
                direction = _orthogonalised(ahead.to(self.dtype)).float() * (ADAMW_RMS * math.sqrt(max(shape)))
                change = group["lr"] * (direction + group["weight_decay"] * torch.stack(weights))
                torch._foreach_sub_(weights, change.contiguous().unbind())
