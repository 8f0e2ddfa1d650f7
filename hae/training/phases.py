"""The work of one phase, in two parts that a graph can hold: a pass, and the update. The exchange lies between them."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from hae.training.distributed import ProcessGroup
from hae.training.feed import Feed
from hae.training.loop import Pass, Phase

# Fused optimisers are fastest on tensors that start at a multiple of so many values.
ALIGNMENT = 16


class Descent:
    """An optimiser whose gradients lie in one lasting buffer, which graphs add to and one message sums."""

    def __init__(self, optimiser: torch.optim.Optimizer, max_grad_norm: float | None) -> None:
        self.optimiser = optimiser
        self.max_grad_norm = max_grad_norm
        self.parameters: list[Tensor] = [weight for group in optimiser.param_groups for weight in group["params"]]
        lengths = [weight.numel() + -weight.numel() % ALIGNMENT for weight in self.parameters]
        self.gradient = self.parameters[0].new_zeros(sum(lengths))
        for weight, part in zip(self.parameters, self.gradient.split(lengths), strict=True):
            weight.grad = part.as_strided(weight.shape, weight.stride())

    def step(self, paused: Tensor | None) -> None:
        if self.max_grad_norm is not None:
            self.gradient *= (self.max_grad_norm / (self.gradient.norm() + 1e-6)).clamp_max(1)
        # This is how a gradient scaler tells a fused optimiser, on the device, to leave a step out.
        self.optimiser.found_inf = None if paused is None else paused.float()  # type: ignore[attr-defined]
        self.optimiser.step()
        self.optimiser.found_inf = None  # type: ignore[attr-defined]
        self.gradient.zero_()


class PhaseRunner:
    """A phase, with the tensors in which its parts leave their results.

    Attributes:
        accumulate: Does one pass on the feed's inputs: `plain_accumulate`, or a faster equal.
        update: Likewise for `plain_update`.
        names: What the phase logs. `sums` holds their means over this step, and `window` their sums over steps.
        window_steps: The steps that `window` holds.
    """

    def __init__(self, phase: Phase, descents: Mapping[str, Descent], feed: Feed) -> None:
        self.phase = phase
        self.descents = {name: descents[name] for name in phase.optimisers}
        self.feed = feed
        self.names: list[str] = []
        self.sums = torch.zeros(0, device=feed.device)
        self.window = torch.zeros(0, device=feed.device)
        self.window_steps = 0
        self.has_run = False
        self.accumulate: Callable[[], None] = self.plain_accumulate
        self.update: Callable[[], None] = self.plain_update

    def plain_accumulate(self) -> None:
        if self.phase.loss is None:
            return
        parameters = {name: descent.parameters for name, descent in self.descents.items()}
        this_pass = Pass(self.feed.inputs, self.feed.pass_size / self.feed.batch, parameters)
        self.phase.loss(this_pass)
        if not this_pass.logged:
            return
        means = torch.stack(list(this_pass.logged.values()))
        if not self.names:
            self.names = list(this_pass.logged)
            self.sums = torch.zeros_like(means)
            self.window = torch.zeros_like(means)
        self.sums.add_(means, alpha=this_pass.share)

    def exchange(self, group: ProcessGroup) -> None:
        """Sum over the workers. DistributedDataParallel cannot do it, as the penalties call `autograd.grad`."""
        if group.size > 1 and self.phase.loss is not None:
            with group.exchange.timing(self.feed.device):
                for descent in self.descents.values():
                    group.sum_(descent.gradient)
                group.sum_(self.sums)

    @torch.no_grad()
    def plain_update(self) -> None:
        means = dict(zip(self.names, self.sums.unbind(), strict=True))
        for name, descent in self.descents.items():
            pauses = self.phase.pauses.get(name)
            descent.step(pauses(means) if pauses else None)
        self.phase.after(means)
        if self.names:
            self.window += self.sums
            self.sums.zero_()

    def take_window(self) -> dict[str, tuple[float, int]]:
        """Each logged value's sum and count since the last call. It waits for the device."""
        if not self.window_steps:
            return {}
        totals = {
            name: (total, self.window_steps) for name, total in zip(self.names, self.window.tolist(), strict=True)
        }
        self.window.zero_()
        self.window_steps = 0
        return totals
