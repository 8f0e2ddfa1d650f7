"""Make the new images of a data set, on all cores or the GPU."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from hae.augmentation.formats import Reference, read_reference
from hae.augmentation.label_files import Caption, LabelFile, read_label_file
from hae.data.files import SIDECARS, suffix
from hae.data.images import output_png
from hae.data.photos import Photo
from hae.data.sizes import Size
from hae.data.source_config import Range
from hae.edits.fields import Field, unchanged
from hae.edits.method import PixelEditor, reference_stream
from hae.edits.options import Edit
from hae.errors import HaeError, require
from hae.model import Model
from hae.transform.pixels import Change
from hae.transform.targets import move_boxes
from hae.writing import write_whole

# Fewer do not repay a process's start.
LEAST_OUTPUTS_PER_WORKER = 32


@dataclass(frozen=True)
class Task:
    """The outputs of one reference. `annotations` gives each of its masks and label files a path for each output.

    A mixture draws the first `drawn` outputs, and edits the rest.
    """

    reference: Path
    outputs: list[Path]
    annotations: dict[Path, list[Path]]
    drawn: int = 0


def _read_annotation(path: Path, image: Reference) -> Reference | LabelFile:
    if suffix(path.name) in SIDECARS:
        return read_label_file(path.name, path.read_bytes())
    mask = read_reference(path)
    require(
        math.isclose(mask.size[0] / mask.size[1], image.size[0] / image.size[1], rel_tol=0.02),
        f"the mask {path.name} is {mask.size[0]} × {mask.size[1]} px and its upright image {image.size[0]} × "
        f"{image.size[1]}: give them one shape, or pass --no-annotations",
    )
    return mask


@dataclass(frozen=True)
class OutputWriter:
    """Does a task. The references have the outputs' size already."""

    model: Model
    edit: Edit
    size: Size
    seed: int
    levels: Range | None = None

    @property
    def moves_annotations(self) -> bool:
        """Whether the method's edits can be applied to masks and boxes."""
        return isinstance(self.model.method(self.edit.method), PixelEditor)

    def _images(self, photo: Photo, count: int, drawn: int) -> Iterator[Tensor]:
        if "drawn" not in self.edit.options:
            yield from self.model.sample([photo], count, self.seed, self.edit)
            return
        for share, number in ((1.0, drawn), (0.0, count - drawn)):
            if number:
                edit = Edit(self.edit.method, self.edit.options | {"drawn": share})
                yield from self.model.sample([photo], number, self.seed, edit)

    def _changes(self, photo: Photo, count: int, drawn: int, boxes: bool) -> Iterable[Change]:
        method = self.model.method(self.edit.method)
        if drawn or not isinstance(method, PixelEditor):
            return self._images(photo, count, drawn)
        return method.fields(photo, count, reference_stream([photo], self.seed), self.edit.options, boxes)

    def __call__(self, task: Task) -> None:
        count = len(task.outputs)
        if self.size == "original":
            self._write_like_reference(task)
            return
        photo = self.model.photo(task.reference, self.size)
        for index, pixels in enumerate(self._images(photo, count, task.drawn)):
            for caption, paths in task.annotations.items():
                write_whole(paths[index], caption.read_bytes())
            write_whole(task.outputs[index], output_png(pixels))

    def _write_like_reference(self, task: Task) -> None:
        """An image is written after its annotations, so one that exists has them all."""
        reference = read_reference(task.reference, self.levels)
        annotations = {path: _read_annotation(path, reference) for path in task.annotations}
        has_boxes = any(not isinstance(annotation, Reference | Caption) for annotation in annotations.values())
        photo = self.model.photo(reference.picture(), self.size)
        count = len(task.outputs)
        changes = self._changes(photo, count, task.drawn if reference.has_only_colours else 0, has_boxes)
        width, height = reference.size
        for index, (change, output) in enumerate(zip(changes, task.outputs, strict=True)):
            if output.exists():
                continue
            field = change if isinstance(change, Field) else unchanged()  # A drawn image comes with captions only.
            for path, annotation in annotations.items():
                target = task.annotations[path][index]
                if isinstance(annotation, Reference):
                    annotation.write_moved(field, target)
                else:
                    move = partial(move_boxes, field=field, height=height, width=width)
                    write_whole(target, annotation.moved(move, reference.size, output.name))
            reference.write_edited(change, output)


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
