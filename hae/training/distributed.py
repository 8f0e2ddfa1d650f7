"""The workers that share a global batch. With one worker, nothing here touches torch.distributed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor


class Stopwatch:
    """Adds up spans of work. On CUDA it times them with events, so that the host never waits for the GPU."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._events: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    @contextmanager
    def timing(self, device: torch.device) -> Iterator[None]:
        if device.type != "cuda":
            began = time.perf_counter()
            yield
            self._seconds += time.perf_counter() - began
            return
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        start.record()
        yield
        end.record()
        self._events.append((start, end))
        self.seconds()  # It lets go of the events that have passed.

    def seconds(self) -> float:
        """The length of the spans that have ended."""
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

    def sum_(self, tensor: Tensor) -> None:
        """Replace a tensor with its sum over the workers."""
        if self.size > 1 and tensor.numel():
            dist.all_reduce(tensor)

    def mean_(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its mean over the workers, in one message."""
        if self.size == 1 or not tensors:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        self.sum_(flat)
        means = (flat / self.size).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))

    def largest(self, values: Sequence[float], device: torch.device) -> list[float]:
        """For each value, the largest that any worker gives."""
        if self.size == 1:
            return list(values)
        votes = torch.tensor(values, dtype=torch.float32, device=device)
        dist.all_reduce(votes, dist.ReduceOp.MAX)
        return votes.tolist()

    def agree_(self, network: torch.nn.Module) -> None:
        """Give every worker the first one's weights: a start fitted to data can differ between machines."""
        if self.size > 1:
            for tensor in network.state_dict().values():
                first = tensor.contiguous()
                dist.broadcast(first, 0)
                tensor.copy_(first)
