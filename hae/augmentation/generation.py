"""Make the new images of a data set, on all cores or the GPU."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from hae.augmentation.formats import Stored
from hae.augmentation.modes import Change, changed_image
from hae.data.depth import Range
from hae.data.images import upright, write_pngs
from hae.data.sizes import Size
from hae.errors import HaeError
from hae.methods import Edit
from hae.methods.base import reference_stream
from hae.model import Model

# Fewer do not repay a process's start.
LEAST_OUTPUTS_PER_WORKER = 32


@dataclass(frozen=True)
class Task:
    """Outputs from references of one class, which are used in turn."""

    references: list[Path]
    outputs: list[Path]


@dataclass(frozen=True)
class OutputWriter:
    """The references have the outputs' size already."""

    model: Model
    edit: Edit
    size: Size
    seed: int
    levels: Range | None = None

    def __call__(self, task: Task) -> None:
        model, n = self.model, len(task.outputs)
        if self.size != "original":
            photos = [model.photo(path, self.size) for path in task.references]
            return write_pngs(model.sample(photos, n, self.seed, self.edit), task.outputs)
        stored = Stored(*task.references)
        photo = model.photo(upright(stored.image, self.levels), self.size)
        fields: Iterable[Change] | None = model.method(self.edit.method).fields(
            photo, n, reference_stream([photo], self.seed), self.edit.options
        )
        for change, path in zip(fields or model.sample([photo], n, self.seed, self.edit), task.outputs, strict=True):
            if not path.exists():
                stored.save_like(changed_image(stored.image, change, self.levels), path)


@dataclass(frozen=True)
class _Work(torch.utils.data.Dataset):
    writer: OutputWriter
    tasks: Sequence[Task]

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, place: int) -> str:
        """Any error's message: a DataLoader would raise it with a traceback inside."""
        try:
            self.writer(self.tasks[place])
        except HaeError as error:
            return str(error)
        return ""


def write_all(writer: OutputWriter, tasks: Sequence[Task]) -> Iterator[None]:
    """Yield as each task ends. A DataLoader's workers, unlike a pool's, end when their parent is killed."""
    cores = min(torch.get_num_threads(), os.cpu_count() or 1) if writer.model.on_cpu else 1
    workers = min(cores, len(tasks), sum(len(task.outputs) for task in tasks) // LEAST_OUTPUTS_PER_WORKER)
    for error in DataLoader(_Work(writer, tasks), batch_size=None, num_workers=workers if workers > 1 else 0):
        if error:
            raise HaeError(error)
        yield
