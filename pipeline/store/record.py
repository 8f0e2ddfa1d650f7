"""What an attempt writes about itself as it goes, for the driver to show and to pass to MLflow."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Protocol

import psutil
import torch
from PIL import Image

from hae.data.images import png
from pipeline.store.artifacts import Attempt, Store, parse_record


class Writer(Protocol):
    """A storage, or a `StatusWriter` in front of one."""

    def write(self, name: str, data: bytes) -> None: ...


@dataclass
class Record:
    """It travels inside checkpoints too, so that a resumed run has whole curves.

    Attributes:
        curves: Rows of mean losses, each with its `step`.
        window: For each loss, its sum and count since the last row.
        pictures: A step and the name in the store of its sample grid.
        system: Rows of resource use, each with its `step` and its `time`.
    """

    curves: list[dict[str, float]] = field(default_factory=list)
    window: dict[str, list[float]] = field(default_factory=dict)
    pictures: list[tuple[int, str]] = field(default_factory=list)
    system: list[dict[str, float]] = field(default_factory=list)

    def add(self, totals: Mapping[str, tuple[float, int]]) -> None:
        """Each loss's sum over some steps, and their number."""
        for name, (total, count) in totals.items():
            earlier_total, earlier_count = self.window.get(name, (0.0, 0))
            self.window[name] = [earlier_total + total, earlier_count + count]

    def close_window(self, step: int) -> None:
        self.curves.append({"step": step} | {name: total / count for name, (total, count) in self.window.items()})
        self.window = {}

    def latest(self, name: str) -> float | None:
        """A curve's last value or, before its first row, the mean so far."""
        for row in reversed(self.curves):
            if name in row:
                return row[name]
        if name not in self.window:
            return None
        total, count = self.window[name]
        return total / count

    def add_picture(self, writer: Writer, attempt: Attempt, step: int, picture: Image.Image) -> None:
        name = f"{attempt.folder}/pictures/{step:08}.png"
        self.pictures.append((step, name))
        writer.write(name, png(picture))

    def write(self, writer: Writer, attempt: Attempt) -> None:
        writer.write(f"{attempt.folder}/record.json", json.dumps(asdict(self)).encode())

    @classmethod
    def read(cls, store: Store, attempt: Attempt) -> "Record":
        return cls(**parse_record(store.storage.read(f"{attempt.folder}/record.json")) or {})


class SystemMeter:
    """This process's use of the machine since the last reading."""

    def __init__(self) -> None:
        self.process = psutil.Process(os.getpid())
        self.process.cpu_percent()

    def read(self, step: int) -> dict[str, float]:
        row = {
            "step": step,
            "time": time.time(),
            "cpu_percent": self.process.cpu_percent(),
            "memory_mb": self.process.memory_info().rss / 1e6,
        }
        if torch.cuda.is_initialized():
            row["gpu_peak_memory_mb"] = torch.cuda.max_memory_allocated() / 1e6
        return row


@dataclass(frozen=True)
class Progress:
    """`done` of `total` steps or items, of which those after `began` took `seconds`. That leaves out the start-up.

    Attributes:
        exchange_share: The share of the steps' time that went on exchanging gradients.
        figures: The latest main loss and measurement, by name.
        notes: What the stage has decided for itself.
        sent_at: It changes while the process is alive, even if no step is taken.
    """

    done: int
    total: int
    began: int
    seconds: float
    exchange_share: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)
    notes: Sequence[str] = ()
    sent_at: float = 0.0

    @staticmethod
    def name_in(attempt: Attempt) -> str:
        return f"{attempt.folder}/progress.json"

    @classmethod
    def read(cls, store: Store, attempt: Attempt) -> "Progress | None":
        """One short try, which raises StorageError in an outage."""
        values = parse_record(store.storage.impatient().read(cls.name_in(attempt)))
        return cls(**values) if values else None
