"""What a stage is given, and what a training stage gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from hae.compute import Compute, DeviceName, Precision
from hae.data.dataset import DataConfig
from hae.recipes.recipe import Recipe
from hae.training.failures import Curves
from hae.training.loop import Loop
from hae.training.state import State
from pipeline.store.artifacts import Artifact, Store

# The input that holds the networks of --from or --init.
ORIGIN = "origin"

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Source:
    """The user's data, listed and split but not yet decoded.

    Attributes:
        path: A folder or file on the driver's node, or None for the glyphs.
        digest: Of the files' names and bytes.
        roles: Each class's role.
        counts: Each class's number of images.
    """

    path: Path | None
    digest: str
    roles: dict[str, Any]
    counts: dict[str, int] = field(default_factory=dict)

    def mirrors(self, config: DataConfig) -> bool:
        """Before `auto` is measured."""
        return self.path is not None if config.mirror is None else bool(config.mirror)

    def all_seen(self) -> "Source":
        return replace(self, roles=dict.fromkeys(self.roles, "seen"))


def map_in_process(
    job: "Job", prepare: Callable[["Job"], Callable[[Item], Result]], items: Sequence[Item]
) -> Iterator[Result]:
    return map(prepare(job), items)


@dataclass(frozen=True)
class Job:
    """It can be sent to any node. Its recipe holds only the sections that the stage's key covers."""

    recipe: Recipe
    inputs: Mapping[str, Artifact]
    store: Store
    source: Source | None = None
    device: DeviceName = "cpu"
    precision: Precision = "float32"
    mapper: Callable[..., Iterator[Any]] = map_in_process
    compiles: bool | None = None
    largest_pass: int | None = None

    @property
    def compute(self) -> Compute:
        """Ask only where the work is done: a stage's own task holds no GPU, its `map` tasks do."""
        compute = Compute.choose(self.device, self.precision, self.compiles)
        return replace(compute, largest_pass=self.largest_pass)

    def input(self, name: str) -> Path:
        return self.store.fetch(self.inputs[name])

    def holds(self, name: str, file: str) -> bool:
        return name in self.inputs and file in self.inputs[name].files

    def weights(self, name: str) -> Path:
        (file,) = self.inputs[name].files
        return self.input(name) / file

    def map(self, prepare: Callable[["Job"], Callable[[Item], Result]], items: Sequence[Item]) -> Iterator[Result]:
        """Apply `prepare(job)` to each item, in order. On Ray the items are shared out, and each task prepares once."""
        return self.mapper(self, prepare, items)

    def on_worker(self, work: Callable[["Job"], Result]) -> Result:
        """Do one piece of work where the device is."""
        (result,) = self.map(lambda job: lambda _: work(job), [None])
        return result


@dataclass(frozen=True)
class Training:
    """A loop that has not begun, so that a checkpoint can still be restored into its state.

    Attributes:
        picture: A sample grid from the present weights.
        export: Writes the stage's outputs into a folder.
        notes: What it has decided for itself, for the log and the report.
        warnings: From its curves at the end: the signs that it has failed.
        scores: Asked for after each step, on the first worker. Any that it gives are logged at that very step.
    """

    loop: Loop
    picture: Callable[[], Image.Image]
    export: Callable[[Path], None]
    notes: tuple[str, ...] = ()
    warnings: Callable[[Curves], list[str]] = lambda _: []
    scores: Callable[[], dict[str, float]] = dict

    @property
    def state(self) -> State[Any]:
        return self.loop.state
