"""How fast a recipe's loops and its model run on this machine."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from hae.bench.meters import FlopCounter, matmul_rate, median_seconds, peak_memory_mb
from hae.bench.workloads import BenchSetup, benchmarks
from hae.compute import Compute
from hae.errors import HaeError
from hae.recipes.recipe import Recipe


def measure(name: str, recipe: Recipe, compute: Compute, batch: int | None, seconds: float) -> dict[str, float]:
    """One workload's row. Call it through `isolated`, for its memory to be its own."""
    row = benchmarks(recipe)[name]
    compute = compute if row.trains else replace(compute, bfloat16=False, compiles=False)
    with tempfile.TemporaryDirectory() as scratch:
        work = row.workload(BenchSetup(recipe, compute, Path(scratch), batch))

        def period() -> None:
            for _ in range(work.period):
                next(work.steps)

        try:
            # Counting is slow, so it serves as the warm-up.
            with torch.compiler.set_stance("force_eager"), FlopCounter() as counter:
                period()
            if compute.compiles:
                period()
            if compute.device.type == "cuda":  # cuDNN has tried out kernels that need large workspaces.
                torch.cuda.reset_peak_memory_stats()
            taken = median_seconds(period, seconds)
        except torch.OutOfMemoryError:
            raise HaeError(f"{name} does not fit in the device's memory: pass a smaller --batch") from None
        memory, images = peak_memory_mb(compute.device), work.images * work.period
        return {
            "images_per_second": images / taken,
            "peak_memory_mb": memory,
            "matmul_share": min(counter.flops / taken / matmul_rate(compute), 1.0),
            "gflop_per_image": counter.flops / images / 1e9,
            "batch": work.images,
        }
