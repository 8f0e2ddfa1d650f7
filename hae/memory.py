"""The most memory that a piece of work takes, in MB."""

import resource
import sys
import threading

import psutil
import torch

SAMPLE_SECONDS = 0.05


def peak_memory_mb(device: torch.device) -> float:
    """Of the tensors on a CUDA device, else of this whole process since it started."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


class PeakMemory:
    """Sampled while the block runs, for a process that is reused: the system's own peak may be that of earlier work."""

    def __enter__(self) -> "PeakMemory":
        self._process = psutil.Process()
        self._ended = threading.Event()
        self._peak = 0
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def _watch(self) -> None:
        while not self._ended.wait(SAMPLE_SECONDS):
            self._peak = max(self._peak, self._process.memory_info().rss)

    def facts(self) -> dict[str, float]:
        peaks = {"peak_memory_mb": max(self._peak, self._process.memory_info().rss) / 1e6}
        if torch.cuda.is_initialized():
            peaks["gpu_peak_memory_mb"] = peak_memory_mb(torch.device("cuda"))
        return peaks
