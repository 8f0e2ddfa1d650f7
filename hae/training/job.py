"""What a stage is given."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from hae.compute import Compute, DeviceName, Precision

# The input that holds the networks of --from or --init.
ORIGIN = "origin"

Config = TypeVar("Config", covariant=True)
Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_process(
    job: Any, prepare: Callable[[Any], Callable[[Item], Result]], items: Sequence[Item]
) -> Iterator[Result]:
    return map(prepare(job), items)


@dataclass(frozen=True)
class Job(Generic[Config]):
    """A stage's settings, its inputs, and how it is to compute. It can be sent to another process.

    Attributes:
        folders: For each input that lies on this machine, its folder: an earlier stage's outputs, or a pretrained
            network's one file.
        mapper: Carries out `map`.
    """

    config: Config
    _: KW_ONLY
    folders: Mapping[str, Path] = field(default_factory=dict)
    device: DeviceName = "cpu"
    precision: Precision = "float32"
    compiles: bool | None = None
    largest_pass: int | None = None
    compiler_failed: bool = False
    mapper: Callable[..., Iterator[Any]] = map_in_process

    @property
    def compute(self) -> Compute:
        """Ask only where the work is done: a stage's own task holds no GPU, its `map` tasks do."""
        compute = Compute.choose(self.device, self.precision, self.compiles)
        return replace(compute, largest_pass=self.largest_pass, compiler_failed=self.compiler_failed)

    def input(self, name: str) -> Path:
        return self.folders[name]

    def files(self, name: str) -> Collection[str]:
        """The names of an input's files. An input that the job lacks has none."""
        return [file.name for file in self.folders[name].iterdir()] if name in self.folders else ()

    def weights(self, name: str) -> Path:
        """A pretrained network's file."""
        (file,) = self.files(name)
        return self.input(name) / file

    def map(self, prepare: Callable[[Self], Callable[[Item], Result]], items: Sequence[Item]) -> Iterator[Result]:
        """Apply `prepare(job)` to each item, in order. On Ray the items are shared out, and each task prepares once."""
        return self.mapper(self, prepare, items)

    def on_worker(self, work: Callable[[Self], Result]) -> Result:
        """Do one piece of work where the device is."""
        (result,) = self.map(lambda job: lambda _: work(job), [None])
        return result
