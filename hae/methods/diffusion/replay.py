"""Replay a network's passes as CUDA graphs. On a few images, launching its kernels takes far longer than they run."""

import threading
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from hae.training.graphs import Work

# A larger batch keeps the GPU busy by itself.
LARGEST_BATCH = 32
# A capture takes about as long as so many passes, so a size of batch that is met only once or twice gets none.
PLAIN_PASSES = 32

Function = Callable[..., Tensor]


class Replayed:
    """A function of batches whose other dimensions never change. It has a graph for each size of batch that recurs."""

    def __init__(self, function: Function, capture: Callable[[Work], Work]) -> None:
        self.function = function
        self.capture = capture
        self._passes: Counter[int] = Counter()
        self._graphs: dict[int, Function] = {}
        self._lock = threading.Lock()  # A graph has one set of inputs, and a server has several threads.

    @torch.inference_mode(False)  # Its tensors are written again, perhaps outside that mode.
    @torch.no_grad()
    def _graph(self, *examples: Tensor) -> Function:
        inputs = [example.clone() for example in examples]
        output = self.function(*inputs)

        def work() -> None:
            output.copy_(self.function(*inputs))

        replay = self.capture(work)

        def call(*batches: Tensor) -> Tensor:
            for place, batch in zip(inputs, batches, strict=True):
                place.copy_(batch)
            replay()
            return output.clone()

        return call

    def __call__(self, *batches: Tensor) -> Tensor:
        size = len(batches[0])
        with self._lock:
            self._passes[size] += 1
            if size > LARGEST_BATCH or self._passes[size] <= PLAIN_PASSES:
                return self.function(*batches)
            if size not in self._graphs:
                self._graphs[size] = self._graph(*batches)
            return self._graphs[size](*batches)
