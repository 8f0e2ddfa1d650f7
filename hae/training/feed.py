"""Bring each pass's examples to the device. They depend only on the seed, the step and the pass's number."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import torch
from torch import Tensor

from hae.seeding import stream
from hae.training.batches import portion
from hae.training.loop import Examples

# The examples stay on a GPU if they take at most this share of its memory.
RESIDENT_SHARE = 0.25
READ_TOGETHER = 256
# A thread reads a step of the `gpu` preset in 14 to 29 ms, and the fastest of its steps takes 15.
READERS = 6

Batch = dict[str, Tensor]


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int) -> Tensor:
    return torch.randperm(count, generator=stream(seed, "epoch", epoch))


def shuffled_range(first: int, length: int, count: int, seed: int) -> Tensor:
    """A stretch of the endless sequence in which each epoch holds every number below `count` once."""
    epoch, offset = divmod(first, count)
    head = _epoch_order(seed, epoch, count)[offset : offset + length]
    if len(head) == length:
        return head
    return torch.cat([head, shuffled_range(first + len(head), length - len(head), count, seed)])


def room_on(device: torch.device) -> float:
    """The bytes that examples may take there. Only CUDA has memory of its own to keep them in."""
    return RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


class Feed:
    """One worker's passes.

    Attributes:
        passes: The numbers of this worker's passes, within a step.
        inputs: The pass that was loaded last. The tensors are always the same ones, as a graph needs.
        tables: Each column whole, if the examples stay on the device.
    """

    def __init__(
        self, examples: Examples, batch: int, pass_size: int, passes: range, seed: int, device: torch.device
    ) -> None:
        self.examples = examples
        self.batch = batch
        self.pass_size = pass_size
        self.passes = passes
        self.seed = seed
        self.device = device
        self.epoch = torch.arange(examples.count) if examples.epoch is None else examples.epoch
        self.inputs: Batch = {}
        self.tables: Batch = {}
        self._readers = ThreadPoolExecutor(READERS)
        self._ahead: dict[int, Future[list[Batch]]] = {}

    def keep_on_device(self, steps: int) -> None:
        """Copy all the examples there, if they fit and so many steps would read them all anyway."""
        columns = self.examples.columns
        count = self.examples.count
        if not columns or steps * self.pass_size * len(self.passes) < count:
            return
        samples = {name: column.read(torch.arange(1)) for name, column in columns.items()}
        size = count * sum(sample.nbytes for sample in samples.values())
        if size > room_on(self.device):
            return
        for name, sample in samples.items():
            self.tables[name] = sample.new_empty((count, *sample.shape[1:]), device=self.device)
        # The first pass gives the inputs their layout, which should be that in which the columns are read.
        self.inputs = self._empty_inputs(self._read_columns(self._items(0, self.passes[0])))

        def upload(items: Tensor) -> None:
            for name, column in columns.items():
                self.tables[name][int(items[0]) : int(items[-1]) + 1] = column.read(items)

        list(self._readers.map(upload, torch.arange(count).split(READ_TOGETHER)))

    def _items(self, step: int, number: int) -> Tensor:
        first = step * self.batch + number * self.pass_size
        items = self.epoch[shuffled_range(first, self.pass_size, len(self.epoch), self.seed)]
        if self.examples.with_partners is None:
            return items
        return self.examples.with_partners(items, stream(self.seed, "partners", step, number))

    def _read_columns(self, items: Tensor) -> Batch:
        columns = self.examples.columns
        return {name: column.read(items[: portion(column.share, len(items))]) for name, column in columns.items()}

    def read(self, step: int, number: int) -> Batch:
        """One pass, on the host: its values or, where the device has those, only its items."""
        items = self._items(step, number)
        batch = {"items": items} if self.tables else self._read_columns(items)
        if self.device.type != "cuda":
            return batch
        # From other memory, a copy would make the host wait until the GPU had done all its queued work.
        with torch.cuda.device(self.device):
            return {name: values.pin_memory() for name, values in batch.items()}

    def _read_step(self, step: int) -> list[Batch]:
        return [self.read(step, number) for number in self.passes]

    def step(self, step: int) -> list[Batch]:
        """This worker's passes of a step. Beside a GPU, threads read those of the next steps meanwhile."""
        if self.device.type == "cpu":
            return self._read_step(step)
        for coming in range(step, step + READERS + 1):
            if coming not in self._ahead:
                self._ahead[coming] = self._readers.submit(self._read_step, coming)
        return self._ahead.pop(step).result()

    def _empty_inputs(self, batch: Batch) -> Batch:
        return {name: torch.empty_like(values, device=self.device) for name, values in batch.items()}

    def load(self, batch: Batch) -> None:
        """Put what `read` gave into `inputs`."""
        if self.tables:
            items = batch["items"].to(self.device, non_blocking=True)
            batch = {name: table[items[: len(self.inputs[name])]] for name, table in self.tables.items()}
        if not self.inputs:
            self.inputs = self._empty_inputs(batch)
        for name, values in batch.items():
            self.inputs[name].copy_(values, non_blocking=self.device.type == "cuda")
