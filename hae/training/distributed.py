"""The workers that share a global batch. With one worker, nothing here touches torch.distributed."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor

from hae.errors import NonFiniteError, require


class Stopwatch:
    """Adds up spans of work. On CUDA it times them with events, so that the host never waits for the GPU."""

    def __init__(self) -> None:
        self._seconds, self._events = 0.0, list[list[torch.cuda.Event]]()

    @contextmanager
    def timing(self, device: torch.device) -> Iterator[None]:
        if device.type != "cuda":
            began = time.perf_counter()
            yield
            self._seconds += time.perf_counter() - began
            return
        start, end = events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        start.record()
        yield
        end.record()
        self._events.append(events)

    def seconds(self) -> float:
        """Of the spans that have ended."""
        while self._events and self._events[0][1].query():
            start, end = self._events.pop(0)
            self._seconds += start.elapsed_time(end) / 1000
        return self._seconds


@dataclass(frozen=True)
class ProcessGroup:
    """`exchange` times the exchange of gradients, which includes waiting for a slower worker."""

    rank: int = 0
    size: int = 1
    exchange: Stopwatch = field(default_factory=Stopwatch, compare=False)

    def share(self, micro_batches: int) -> range:
        """The indices of this worker's micro-batches."""
        require(
            self.size <= micro_batches,
            f"{self.size} workers cannot share {micro_batches} micro-batches: raise batch or lower micro_batch",
        )
        return range(self.rank, micro_batches, self.size)

    def sum_(self, tensors: Iterable[Tensor]) -> None:
        """Replace each float tensor with its sum over the workers, in one message."""
        if self.size == 1 or not (tensors := list(tensors)):
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))

    def mean_(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            self.sum_([tensor.div_(self.size) for tensor in tensors])

    def agree_(self, network: torch.nn.Module) -> None:
        """Give every worker the first one's weights: a start fitted to data can differ between machines."""
        if self.size > 1:
            for tensor in network.state_dict().values():
                first = tensor.contiguous()
                dist.broadcast(first, 0)
                tensor.copy_(first)

    def step(self, optimiser: torch.optim.Optimizer, longest: float | None = None) -> None:
        """Step on the gradients of all workers. DDP cannot: the penalties call `autograd.grad`."""
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        if self.size > 1:
            with self.exchange.timing(parameters[0].device):
                self.sum_(p.grad for p in parameters if p.grad is not None)
        if longest is not None:
            torch.nn.utils.clip_grad_norm_(parameters, longest)
        optimiser.step()
        optimiser.zero_grad()


class MetricMeter:
    """Named means over the micro-batches of one step, on all workers."""

    def __init__(self, group: ProcessGroup, micro_batches: int) -> None:
        self.group, self.micro_batches = group, micro_batches
        self.sums: dict[str, Tensor] = {}

    def add(self, **values: Tensor) -> None:
        for name, value in values.items():
            self.sums[name] = self.sums.get(name, 0) + value.detach().float() / self.micro_batches

    def mean(self, name: str) -> Tensor:
        """One of them so far, left on the device."""
        self.group.sum_([total := self.sums[name].clone()])
        return total

    def means(self) -> dict[str, float]:
        """It waits for the GPU, so it ends a step. All workers get the same values, and stop together on a NaN."""
        totals = torch.stack(list(self.sums.values()))
        self.group.sum_([totals])
        means = dict(zip(self.sums, totals.tolist(), strict=True))
        for name, finite in zip(means, totals.isfinite().tolist(), strict=True):
            if not finite:
                raise NonFiniteError(f"the {name} loss is {means[name]}")
        return means
