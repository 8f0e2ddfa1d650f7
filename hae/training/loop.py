"""What a training loop declares: its examples, and the phases of a step.

On CUDA a phase runs once in Python, and is then replayed as a graph. So a phase must draw its random numbers on its
device, read no tensor's value, and change state only in place. What depends on the step goes in `due` or a `Schedule`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from hae.training.batches import LoopConfig
from hae.training.state import State

LONGEST_PERIOD = 128

# The logged values of a phase, each averaged over the step's whole batch, on the device.
Means = Mapping[str, Tensor]


@dataclass(frozen=True)
class Column:
    """One input of a pass.

    Attributes:
        read: From items [N] to their values [N, ...], on the CPU. It draws no random numbers.
        share: The pass needs it for only this share of its items, from the first.
    """

    read: Callable[[Tensor], Tensor]
    share: float = 1.0


@dataclass(frozen=True)
class Examples:
    """The items that a loop learns from, numbered below `count`.

    Attributes:
        epoch: The items that an epoch runs through, if not all.
        with_partners: From a pass's items to those that it reads, such as each with another of its class.
    """

    count: int
    columns: Mapping[str, Column]
    epoch: Tensor | None = None
    with_partners: Callable[[Tensor, torch.Generator], Tensor] | None = None


@dataclass(frozen=True)
class Pass:
    """A part of the batch on its way through the networks.

    Attributes:
        inputs: Each column's values, on the device.
        share: This part's share of the whole batch.
        parameters: Those of each optimiser.
    """

    inputs: Mapping[str, Tensor]
    share: float
    parameters: Mapping[str, Sequence[Tensor]]
    logged: dict[str, Tensor] = field(default_factory=dict)

    def backward(self, loss: Tensor, optimiser: str, retain_graph: bool = False) -> None:
        """Add the gradient of a mean over this pass to one optimiser's parameters, and to no others."""
        (loss * self.share).backward(inputs=list(self.parameters[optimiser]), retain_graph=retain_graph)

    def add_gradients(self, gradients: Sequence[Tensor | None], optimiser: str) -> None:
        """As `backward`, where the gradient of each of the optimiser's parameters is known already, or is None."""
        pairs = [(weight.grad, new) for weight, new in zip(self.parameters[optimiser], gradients, strict=True)]
        sums, added = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
        torch._foreach_add_(sums, added, alpha=self.share)

    def log(self, **means: Tensor) -> None:
        """Each is a mean over this pass. Every pass of a phase must log the same names."""
        self.logged.update({name: mean.detach().float() for name, mean in means.items()})


@dataclass(frozen=True)
class Phase:
    """A part of a step: passes over the batch, then an update.

    Attributes:
        loss: Does one pass. A phase without one only calls `after`.
        optimisers: The names of those that step on the passes' gradients.
        due: Whether it runs in a step, counted from 0.
        after: Changes any other state, once the optimisers have stepped.
        pauses: For an optimiser, whether it is to leave this step out. Only a fused Adam can.
        split_only: It is left out where one pass holds the whole batch.
    """

    name: str
    loss: Callable[[Pass], None] | None = None
    optimisers: tuple[str, ...] = ()
    due: Callable[[int], bool] = lambda _: True
    after: Callable[[Means], object] = lambda _: None
    pauses: Mapping[str, Callable[[Means], Tensor]] = field(default_factory=dict)
    split_only: bool = False


class Schedule:
    """A number that depends on the step. Phases read `value`, which the trainer sets before each step."""

    def __init__(self, at_step: Callable[[int], float], device: torch.device) -> None:
        self.at_step = at_step
        self.value = torch.tensor(at_step(0), device=device)


@dataclass(frozen=True)
class Loop:
    """All that a `Trainer` needs to know of one way of training.

    Attributes:
        phases: In the order in which they run.
        max_grad_norm: Each optimiser's gradient is clipped to this length.
        averaged: Buffers that each worker changes for itself, such as BatchNorm's. They are averaged before a
            checkpoint can be written.
        scratch: Tensors outside the state, through which one phase passes a value to the next.
    """

    state: State[Any]
    config: LoopConfig
    examples: Examples
    phases: Sequence[Phase]
    schedules: Sequence[Schedule] = ()
    max_grad_norm: float | None = None
    averaged: Sequence[Tensor] = ()
    scratch: Sequence[Tensor] = ()

    @property
    def period(self) -> int:
        """The steps in which all the lazy phases of a young run come round."""
        due = [[phase.due(step) for phase in self.phases] for step in range(2 * LONGEST_PERIOD)]
        return next((period for period in range(1, LONGEST_PERIOD) if due[period:] == due[:-period]), LONGEST_PERIOD)


def running_statistics(network: nn.Module) -> list[Tensor]:
    return [buffer for name, buffer in network.named_buffers() if ".running_" in name]


@contextmanager
def batch_statistics(network: nn.Module) -> Iterator[None]:
    """BatchNorm uses the pass's own statistics inside the block, and its running ones afterwards."""
    network.train()
    try:
        yield
    finally:
        network.eval()
