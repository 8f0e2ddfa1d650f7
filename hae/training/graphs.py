"""Record work as a CUDA graph, which launches all its kernels in one call."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch

Work = Callable[[], None]

# The first run compiles and tunes. The second shows cuBLAS and cuDNN the final kernels' workspaces.
WARM_UP_RUNS = 2


class BrokenCapture(RuntimeError):
    """A capture broke off, which leaves CUDA's generator and allocator unusable in this process."""


class CudaGraphs:
    """Work leaves its results in tensors that existed before, so all graphs share one pool, and run in any order."""

    def __init__(self, optimisers: Iterable[torch.optim.Optimizer]) -> None:
        self.groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream()

    @contextmanager
    def _capturing(self) -> Iterator[None]:
        """A fused optimiser works alike with `capturable` or without, but needs it in a capture, and warns outside.

        A dead graph or kernel that Python collected during the capture would break it.
        """
        gc.collect()
        gc.disable()
        for group in self.groups:
            group["capturable"] = True
        try:
            yield
        finally:
            gc.enable()
            for group in self.groups:
                group["capturable"] = False

    def __call__(self, work: Work) -> Work:
        """A function that replays the work. The warm-up runs it, so the caller must restore what it changes."""
        torch.cuda.empty_cache()  # Blocks that another stream has cached are of no use to this one.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for _ in range(WARM_UP_RUNS):
                work()
        torch.cuda.current_stream().wait_stream(self.stream)
        graph = torch.cuda.CUDAGraph()
        try:
            # The readers and NCCL's watchdog go on using CUDA in their own threads.
            with self._capturing(), torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                work()
        except Exception as error:
            raise BrokenCapture from error
        return graph.replay
