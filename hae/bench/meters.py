"""Time and arithmetic."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from hae.compute import Compute
from hae.errors import HaeError

Result = TypeVar("Result")


def isolated(work: Callable[..., Result], *given: Any) -> Result:
    """Call it in a process of its own, whose peak memory owes nothing to earlier work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([work.__module__])
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(work, *given).result()
        except BrokenProcessPool:
            raise HaeError("the measured process was killed, most likely for want of memory") from None


def median_seconds(work: Callable[[], object], seconds: float) -> float:
    """Repeat it for at least that long. It must wait for its device."""
    times: list[float] = []
    while not times or sum(times) < seconds:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def matmul_rate(compute: Compute) -> float:
    """FLOP a second in a large matrix product, at the best of ten tries."""
    side = 8192 if compute.device.type == "cuda" else 1024
    matrix = torch.randn(side, side, device=compute.device, dtype=torch.bfloat16 if compute.bfloat16 else None)
    return 2 * side**3 / min(median_seconds(lambda: float((matrix @ matrix)[0, 0]), 0) for _ in range(10))


class FlopCounter(TorchDispatchMode):
    """Of convolutions and matrix products. torch's own counter follows modules, and fails in `autograd.grad`."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        formula = flop_registry.get(func.overloadpacket)
        if formula:
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result
