"""Make each output by one edit of a mixture, and mirror half of them if the data allows it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hae.data.photos import Photo
from hae.errors import require
from hae.methods import METHODS
from hae.methods.auto.crops import crop, exposed, turn
from hae.methods.auto.mixture import CROP, CROPS, EXPOSURE, TURN, UPSIDE_DOWN, Component, allot, shares_at
from hae.methods.base import Method, Options, Weights, in_turn
from hae.methods.fields import Field, apply_field, unchanged

if TYPE_CHECKING:
    from hae.bench.workloads import BenchSetup
    from hae.data.dataset import Dataset
    from hae.figures.sections import Section
    from hae.recipes.recipe import Recipe

# Of the crop that a new exposure comes with, and of the one that stands in for an edit which cannot carry boxes.
GENTLE_CROP = 0.5
TONE_CHANGES = 256


@dataclass(frozen=True)
class AutoModelConfig:
    """Each of `mixtures` has a share for each of `components`. `retentions` are theirs, in rising order.

    With `mirror`, half of the outputs are mirrored left to right.
    """

    components: tuple[Component, ...]
    mixtures: tuple[tuple[float, ...], ...]
    retentions: tuple[float, ...]
    mirror: bool

    def __post_init__(self) -> None:
        fitting = all(len(each) == len(self.components) and min(each) >= 0 < sum(each) for each in self.mixtures)
        require(fitting and len(self.mixtures) == len(self.retentions), "mixtures must fit components and retentions")


class Auto(Method):
    """`tone_changes` [N, 2] are differences of `tones` between seen images of one class."""

    Config = AutoModelConfig
    tone_changes: Tensor

    def __init__(self, config: AutoModelConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        self.register_buffer("tone_changes", torch.empty(TONE_CHANGES, 2))

    def link(self, methods: Mapping[str, Method]) -> None:
        for name, _ in self.config.components:
            require(name in (*CROPS, *methods), f"auto mixes {name}, which this model lacks")
        self._others = dict(methods)

    def least_keep(self) -> float:
        return self.config.retentions[0]

    def component_fields(
        self, component: Component, photo: Photo, n: int, draw: torch.Generator, boxes: bool = False
    ) -> Iterable[Field] | None:
        """Before any mirroring."""
        name, strength = component
        if name == CROP:
            return [crop(strength, draw) for _ in range(n)]
        if name == TURN:
            return [turn(strength, photo.extent, draw) for _ in range(n)]
        if name == UPSIDE_DOWN:
            return [crop(strength, draw).flipped(-2) for _ in range(n)]
        if name == EXPOSURE:
            changes = strength * self.tone_changes.cpu()[torch.randint(TONE_CHANGES, (n,), generator=draw)]
            return [exposed(crop(GENTLE_CROP, draw), photo.pixels, change) for change in changes]
        options = {"strength": strength, "mirror": self.config.mirror}
        return self._others[name].fields(photo, n, draw, options, boxes)

    def fields(
        self, photo: Photo, n: int, draw: torch.Generator, options: Options, boxes: bool = False
    ) -> Iterator[Field]:
        config = self.config
        chosen = allot(shares_at(config.mixtures, config.retentions, options["keep"]), n, draw).tolist()
        mirrored = allot(torch.tensor([1, config.mirror]), n, draw).tolist()
        made = {len(config.components): iter([unchanged()] * n)}
        for place in sorted(set(chosen) - set(made)):
            count = chosen.count(place)
            own = self.component_fields(config.components[place], photo, count, draw, boxes)
            made[place] = iter(own or [crop(GENTLE_CROP, draw) for _ in range(count)])
        for place, flips in zip(chosen, mirrored, strict=True):
            yield next(made[place]).flipped(-1) if flips else next(made[place])

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        def outputs(place: int, count: int) -> Iterable[Tensor]:
            photo = photos[place]
            return (apply_field(field, photo.source) for field in self.fields(photo, count, draw, options))

        return in_turn(len(photos), n, outputs)

    def sections(self, data: "Dataset", recipe: "Recipe", findings: Mapping[str, Any]) -> list["Section"]:
        from hae.methods.auto.report import section

        return [section(self, data, recipe, findings)]

    @classmethod
    def check(cls, recipe: "Recipe") -> None:
        recipe.auto.components(recipe.trained)

    @classmethod
    def untrained(cls, setup: "BenchSetup") -> tuple[AutoModelConfig, Weights]:
        """Equal shares."""
        names = [CROP, EXPOSURE, *(name for name in setup.recipe.trained if METHODS[name].edits_pixels)]
        config = AutoModelConfig(tuple((name, 1.0) for name in names), ((1 / len(names),) * len(names),), (1.0,), True)
        return config, {"tone_changes": 0.2 * torch.randn(TONE_CHANGES, 2)}
