"""The global batch: a fixed list of micro-batches, each a function of seed, step and index."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from hae.compute import send
from hae.errors import require, require_at_least, require_between
from hae.seeding import derive_seed, stream
from hae.training.distributed import ProcessGroup


@dataclass(frozen=True)
class LoopConfig:
    """What every training loop is given.

    Args:
        steps: Optimiser steps.
        batch: Images in a step, over all workers.
        micro_batch: Images that pass through the networks together. Lower it to save memory.
        lr: Learning rate.
    """

    steps: int = 100_000
    batch: int = 32
    micro_batch: int = 4
    lr: float = 1e-4

    def __post_init__(self) -> None:
        require_at_least(1, steps=self.steps, batch=self.batch)
        require_at_least(2, micro_batch=self.micro_batch)
        require_at_least(0, lr=self.lr)
        require(
            self.batch % self.micro_batch == 0,
            f"batch ({self.batch}) must be a multiple of micro_batch ({self.micro_batch})",
        )

    @property
    def micro_batches(self) -> int:
        return self.batch // self.micro_batch

    @property
    def extendable(self) -> bool:
        """Whether a run of fewer steps is the start of this one."""
        return True


@dataclass(frozen=True)
class DecayingLoopConfig(LoopConfig):
    """A loop whose learning rate may rise at the start and fall at the end.

    Args:
        warmup: Steps over which the rate rises from zero.
        decay: Share of the steps, at the end, over which it falls to zero.
    """

    warmup: int = 0
    decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, warmup=self.warmup)
        require_between(0, 1, decay=self.decay)

    @property
    def extendable(self) -> bool:
        return self.decay == 0

    def schedule(self, optimiser: torch.optim.Optimizer, step: int) -> None:
        """Set the rates for a step, as a share of those that the optimiser was made with."""
        falling = (self.steps - step) / (self.decay * self.steps) if self.decay else 1.0
        for group in optimiser.param_groups:
            group["lr"] = group.setdefault("peak_lr", group["lr"]) * min(1.0, (step + 1) / (self.warmup + 1), falling)


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int) -> Tensor:
    return torch.randperm(count, generator=stream(seed, "epoch", epoch))


def _items(config: LoopConfig, count: int, seed: int, step: int, index: int) -> Tensor:
    first = step * config.batch + index * config.micro_batch
    places = [divmod(place, count) for place in range(first, first + config.micro_batch)]
    return torch.stack([_epoch_order(seed, epoch, count)[offset] for epoch, offset in places])


def _reseeding(indices: range, seed: int, step: int, phase: str) -> Iterator[int]:
    for index in indices:
        torch.manual_seed(derive_seed(seed, step, index, phase))
        yield index


def micro_batches(
    config: LoopConfig, count: int, seed: int, step: int, phase: str, group: ProcessGroup
) -> Iterator[Tensor]:
    """Yield this worker's micro-batches of a step, as indices below `count`.

    Before each, torch's global generators are seeded by the phase and the micro-batch, so noise
    depends neither on the number of workers nor on where a run was resumed.
    """
    for index in _reseeding(group.share(config.micro_batches), seed, step, phase):
        yield _items(config, count, seed, step, index)


class Feed:
    """Micro-batches on the device. Beside a GPU, a thread reads the next step's while this one runs.

    `read` takes items below `count`, and must draw no random numbers.
    """

    def __init__(
        self,
        read: Callable[[Tensor], Sequence[Tensor]],
        config: LoopConfig,
        count: int,
        seed: int,
        group: ProcessGroup,
        device: torch.device,
    ) -> None:
        self.read, self.config, self.count, self.seed, self.device = read, config, count, seed, device
        self.share, self.reader = group.share(config.micro_batches), ThreadPoolExecutor(1)
        self.ahead: dict[int, Future[list[Sequence[Tensor]]]] = {}
        self.held: dict[int, list[list[Tensor]]] = {}

    def _read(self, step: int) -> list[Sequence[Tensor]]:
        return [self.read(_items(self.config, self.count, self.seed, step, index)) for index in self.share]

    def __call__(self, step: int, phase: str) -> Iterator[list[Tensor]]:
        """What `read` gives for each of `micro_batches`, with the same seeding."""
        if step not in self.held:
            batches = self.ahead[step].result() if step in self.ahead else self._read(step)
            self.held = {step: [[send(tensor, self.device) for tensor in batch] for batch in batches]}
            if self.device.type != "cpu":
                self.ahead = {step + 1: self.reader.submit(self._read, step + 1)}
        for _, batch in zip(_reseeding(self.share, self.seed, step, phase), self.held[step], strict=True):
            yield batch
