"""The most memory that a piece of work takes."""

import threading

import psutil
import torch

SAMPLE_SECONDS = 0.05


class PeakMemory:
    """Sampled while the block runs: Ray reuses processes, so the system's own peak may be that of earlier work."""

    def __enter__(self) -> "PeakMemory":
        self._process, self._ended, self._peak = psutil.Process(), threading.Event(), 0
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def _watch(self) -> None:
        while not self._ended.wait(SAMPLE_SECONDS):
            self._peak = max(self._peak, self._process.memory_info().rss)

    def facts(self) -> dict[str, float]:
        found = {"peak_memory_mb": max(self._peak, self._process.memory_info().rss) / 1e6}
        if torch.cuda.is_initialized():
            found["gpu_peak_memory_mb"] = torch.cuda.max_memory_reserved() / 1e6
        return found
