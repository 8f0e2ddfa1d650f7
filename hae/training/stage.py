"""What a stage is. Running one needs neither Ray nor MLflow."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from PIL import Image

from hae.configs import part_of
from hae.networks.pretrained import Pretrained
from hae.training.batches import LoopConfig
from hae.training.failures import Curves
from hae.training.job import ORIGIN, Job
from hae.training.loop import Loop
from hae.training.selection import Measure
from hae.training.state import State

# A study's seeds and variants have the `shared` stages in common, and each `learns` for itself. A stage that
# `calibrates` measures held-out images, so --final does not build it again. An `optional` one is no part of `all`.
Role = Literal["shared", "learns", "calibrates", "optional"]


@dataclass(frozen=True)
class StageConfig:
    """All that a stage reads of the recipe, which is what its key covers. A subclass's fields name the sections.

    Attributes:
        described_by_inputs: Sections that only describe an input, whose digest stands for them in the key.
    """

    described_by_inputs: ClassVar[tuple[str, ...]] = ()

    seed: int


@dataclass(frozen=True)
class Training:
    """A loop that has not begun, so that a checkpoint can still be restored into its state.

    Attributes:
        picture: A sample grid from the present weights.
        export: Writes the stage's outputs into a folder.
        notes: What it has decided for itself, for the log and the report.
        warnings: From its curves at the end: the signs that it has failed.
        measure: The figure of its progress that is logged, and by which its best state is chosen.
        error: For a loop with no loss that must fall, as a GAN has none: measures something that must.
    """

    loop: Loop
    picture: Callable[[], Image.Image]
    export: Callable[[Path], None]
    notes: tuple[str, ...] = ()
    warnings: Callable[[Curves], list[str]] = lambda _: []
    measure: Measure | None = None
    error: Callable[[], float] | None = None

    @property
    def state(self) -> State[Any]:
        return self.loop.state


@dataclass(frozen=True)
class Census:
    """The sizes of a data set, from which a rehearsal projects a stage's time.

    Attributes:
        training: The items that loops learn from, mirror images included.
        classes: Each class's number of images. `held_out` and `validation` have those of some classes.
    """

    training: int
    classes: Sequence[int]
    held_out: Sequence[int]
    validation: Sequence[int]


Config = TypeVar("Config", bound=StageConfig)


def _nothing(_config: StageConfig) -> tuple[Any, ...]:
    return ()


@dataclass(frozen=True)
class Stage(Generic[Config]):
    """A piece of work whose result is stored under a key. Either `run` or `train` does it, given a `Job`.

    Attributes:
        needs: The stages whose outputs it reads.
        config: A subclass of `StageConfig`. The functions below are given one.
        run: Writes the outputs into a folder. The pipeline's own stages take its subclass of `Job`.
        train: Its config has a section of the stage's own name, which is a `LoopConfig`.
        pretrained: The pretrained networks that it reads.
        more_needs: Further needs, which depend on its settings. `more_sections` are further sections for its key.
        version: Raise it when a change of code must invalidate stored results.
        caps_workers: Its batch is small, so it leaves spare workers idle where another stage would refuse them.
        skipped_by: The network that makes it needless, where --from brings that.
        fine_tunes: Whether it reads the networks of --init.
        results: The name of a JSON file among its outputs, whose numbers go to MLflow.
        main_loss: The loss that progress lines show. It falls as the stage learns, unless its training has an `error`.
        caption: What its sample picture shows.
        work: For one that trains nothing, a count that its time grows with.
        summary: For an optional one, from its outputs' folder to some lines for the user.
    """

    name: str
    needs: tuple[str, ...]
    config: type[Config]
    run: Callable[[Any, Path], None] | None = None
    train: Callable[[Job[Config]], Training] | None = None
    role: Role = "shared"
    pretrained: Callable[[Config], Collection[Pretrained]] = _nothing
    more_needs: Callable[[Config], tuple[str, ...]] = _nothing
    more_sections: Callable[[Config], tuple[str, ...]] = _nothing
    version: int = 1
    caps_workers: bool = False
    skipped_by: str | None = None
    fine_tunes: bool = False
    results: str | None = None
    main_loss: str | None = None
    caption: str = ""
    work: Callable[[Config, Census], float] = lambda *_: 1
    summary: Callable[[Path], list[str]] | None = None

    def __post_init__(self) -> None:
        assert (self.run is None) != (self.train is None), f"{self.name} needs either run or train"
        sections = [field.name for field in fields(self.config)]
        assert self.run or self.name in sections, f"{self.name} trains, so its config needs a section of that name"

    def config_from(self, recipe: Any) -> Config:
        return part_of(recipe, self.config)

    def under(self, recipe: Any) -> "Stage[Config]":
        """The stage with the further needs that a recipe gives it."""
        needs = [*self.needs, *self.more_needs(self.config_from(recipe))]
        if self.fine_tunes and recipe.origin and recipe.origin.tuned:
            needs.append(ORIGIN)
        return replace(self, needs=tuple(dict.fromkeys(needs)))

    def networks(self, recipe: Any) -> set[Pretrained]:
        return set(self.pretrained(self.config_from(recipe)))

    def inputs(self, recipe: Any) -> list[str]:
        return [*self.needs, *sorted(self.networks(recipe))]

    def loop(self, recipe: Any) -> LoopConfig:
        """A training stage's own section."""
        return getattr(recipe, self.name)
