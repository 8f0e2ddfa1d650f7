"""Record work as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable, Iterable

import torch

Work = Callable[[], None]

# The first run compiles and tunes. The second shows cuBLAS and cuDNN the final kernels' workspaces.
WARM_UP_RUNS = 2


class CudaGraphs:
    """Work leaves its results in tensors that existed before, so all graphs share one pool, and run in any order."""

    def __init__(self, optimisers: Iterable[torch.optim.Optimizer]) -> None:
        self.groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream()

    def _allow_capture(self, allowed: bool) -> None:
        """A fused optimiser works alike either way, but refuses a capture without this flag, and warns with it."""
        for group in self.groups:
            group["capturable"] = allowed

    def __call__(self, work: Work) -> Work:
        """A function that replays the work. The warm-up runs it, so the caller must restore what it changes."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for _ in range(WARM_UP_RUNS):
                work()
        torch.cuda.current_stream().wait_stream(self.stream)
        graph = torch.cuda.CUDAGraph()
        self._allow_capture(True)
        try:
            # The readers and NCCL's watchdog go on using CUDA in their own threads.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                work()
        finally:
            self._allow_capture(False)
        return graph.replay
