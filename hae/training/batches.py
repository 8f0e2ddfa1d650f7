"""A loop's length, its rate, and how its batch is divided into passes through the networks."""

from dataclasses import dataclass, field
from typing import ClassVar

from hae.errors import require, require_at_least, require_between

# StyleGAN2's discriminator compares the images in groups of four.
LEAST_PASS = 4


@dataclass(frozen=True)
class LoopConfig:
    """What every training loop is given.

    Args:
        steps: Optimiser steps.
        batch: Images in a step, over all workers.
        micro_batch: Images that pass through the networks together, or null for each worker's whole share. Lower it
            to save memory. On CUDA, a stage without BatchNorm takes as many as fit.
        lr: Learning rate.
        stop_at: End at this step, with the schedules of the whole `steps`. It accepts a stopped stage as it is.
    """

    # With BatchNorm the size of a pass changes the result, so only the user may choose it.
    batch_norm: ClassVar[bool] = False

    steps: int = 100_000
    batch: int = 32
    micro_batch: int | None = 4
    lr: float = 1e-4
    stop_at: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        micro_batch = self.batch if self.micro_batch is None else self.micro_batch
        require_at_least(1, steps=self.steps, batch=self.batch, stop_at=self.last_step)
        require_at_least(2, micro_batch=micro_batch)
        require_at_least(0, lr=self.lr)
        require(
            self.batch % micro_batch == 0, f"batch ({self.batch}) must be a multiple of micro_batch ({micro_batch})"
        )

    @property
    def last_step(self) -> int:
        return self.steps if self.stop_at is None else min(self.stop_at, self.steps)

    @property
    def extendable(self) -> bool:
        """Whether a run of fewer steps is the start of this one."""
        return True

    def rate_factor(self, step: int) -> float:
        """The learning rates at a step, as a share of those that the optimisers were made with."""
        return 1.0

    @property
    def least_pass(self) -> int:
        """The images of the smallest pass. Every pass holds a multiple of this."""
        if self.batch_norm and self.micro_batch:
            return self.micro_batch
        usual = self.micro_batch or self.batch
        return usual if usual % LEAST_PASS else LEAST_PASS

    @property
    def most_workers(self) -> int:
        return self.batch // self.least_pass

    def pass_size(self, workers: int, cuda: bool = False, limit: int | None = None) -> int:
        """The most images that a pass can hold while each worker has one. `limit` is what is thought to fit."""
        require(
            workers <= self.most_workers,
            f"{workers} workers cannot share a batch of {self.batch} in passes of {self.least_pass}: raise batch",
        )
        largest = min(self.batch // workers, limit or self.batch)
        if self.micro_batch and (self.batch_norm or not cuda):
            largest = min(largest, self.micro_batch)
        sizes = range(self.least_pass, largest + 1, self.least_pass)
        return max((size for size in sizes if self.batch % size == 0), default=self.least_pass)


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

    def rate_factor(self, step: int) -> float:
        rising = (step + 1) / (self.warmup + 1)
        falling = (self.steps - step) / (self.decay * self.steps) if self.decay else 1.0
        return min(1.0, rising, falling)


def portion(share: float, size: int) -> int:
    """A share of the images of a pass, and at least one."""
    return max(round(share * size), 1)
