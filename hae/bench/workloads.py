"""A recipe's loops and its model, set to work on glyphs.

The pretrained networks have seeded weights here. They cost the same as the real ones, and nothing trained is kept.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from hae.compute import Compute
from hae.data.dataset import Dataset, write_dataset
from hae.data.glyphs import CHARACTERS, class_name, read_glyphs
from hae.data.images import to_pil, to_signed
from hae.methods import METHODS, with_mixed
from hae.metrics.protocol import MetricsConfig
from hae.metrics.scores import Measured, Scorer
from hae.model import Model
from hae.networks.perceptual import PerceptualName, perceptual_distance
from hae.recipes.recipe import Recipe
from hae.saving.config import ModelConfig
from hae.saving.folder import save_weights
from hae.seeding import seeded, stream
from hae.training.state import State

CLASSES, EACH, OUTPUTS = 16, 16, 32
PHOTOS = {"128px": (128, 128), "1mp": (1200, 840), "12mp": (4000, 3000)}


@dataclass(frozen=True)
class Workload:
    """Each item that is drawn from `steps` does the work of `images` images.

    Attributes:
        period: The steps after which all lazy penalties have come round.
        loss: The name of a loss that must fall as it trains, or `error`, which measures something that must.
    """

    steps: Iterator[Any]
    images: int
    period: int = 1
    state: State[Any] | None = None
    loss: str = ""
    error: Callable[[], float] | None = None


@dataclass(frozen=True)
class Benchmark:
    """A row of the table. A `repeatable` one draws no noise on the device, so two devices can be compared on it."""

    workload: Callable[["BenchSetup"], Workload]
    trains: bool = True
    repeatable: bool = True
    by_default: bool = True


class BenchSetup:
    """What workloads are made from. The loops that it configures never end."""

    def __init__(self, recipe: Recipe, compute: Compute, scratch: Path, batch: int | None = None) -> None:
        """`batch` takes the place of each loop's batch and micro-batch, and of the images in a call of the model."""
        self.recipe, self.compute, self.scratch, self.batch = recipe, compute, scratch, batch
        self.resolution = recipe.data.resolution
        glyphs, names = read_glyphs(CLASSES, EACH, self.resolution), map(class_name, CHARACTERS[:CLASSES])
        write_dataset(scratch, glyphs, dict.fromkeys(names, "seen"), rare_below=0, mirror=False)
        self.data = Dataset(scratch).training()

    def config(self, name: str, **changes: Any) -> Any:
        sizes = {} if self.batch is None else {"batch": self.batch, "micro_batch": self.batch}
        return replace(getattr(self.recipe, name), steps=sys.maxsize, **sizes, **changes)

    def weights(self, architecture: str) -> Path:
        from torchvision.models import get_model

        with seeded(architecture):
            save_weights(get_model(architecture), file := self.scratch / f"{architecture}.safetensors")
        return file

    def perceptual(self, name: PerceptualName) -> nn.Module:
        self.compute.place(distance := perceptual_distance(name, self.weights(name)))
        return distance

    def model(self, method: str) -> Model:
        names = with_mixed([method], self.recipe.trained)
        with seeded("model"):
            parts = {name: METHODS[name].implementation().untrained(self) for name in names}
        configs, weights = ({name: each[place] for name, each in parts.items()} for place in (0, 1))
        return Model(ModelConfig(self.resolution, configs, method), weights, self.compute.device)


def _photo(width: int, height: int) -> Image.Image:
    with seeded("photo"):
        return to_pil(torch.randint(256, (1, 3, 12, 16), dtype=torch.uint8))[0].resize((width, height))


def _transform(method: str | None, setup: BenchSetup) -> Workload:
    """Of PIL images at 224 px, on one thread, as in a DataLoader's worker. With no method, TrivialAugmentWide."""
    from torchvision.transforms import v2

    transform, photo = setup.model(method).transform(1) if method else v2.TrivialAugmentWide(), _photo(224, 224)

    def steps() -> Iterator[Any]:
        threads = torch.get_num_threads()
        while True:
            torch.set_num_threads(1)
            made = [transform(photo) for _ in range(OUTPUTS)]
            torch.set_num_threads(threads)
            yield made

    return Workload(steps(), OUTPUTS)


def _generate(setup: BenchSetup) -> Workload:
    """The outputs of one reference, by the recipe's default method."""
    model, n = setup.model(setup.recipe.generate.method), setup.batch or OUTPUTS
    reference = setup.data.pixels(torch.arange(1))[0]
    return Workload((to_signed(model.outputs(reference, n, seed, model.edit())) for seed in count()), n)


def _generate_photo(method: str, width: int, height: int, setup: BenchSetup) -> Workload:
    """Eight outputs of a colour photo, at its own size."""
    photo, model, n = _photo(width, height), setup.model(method), setup.batch or 8
    return Workload((len(model.generate([photo], n, seed=seed, size="original")) for seed in count()), n)


def _scoring(rows: int, _setup: BenchSetup) -> Workload:
    """Random features of the three networks' widths: so many real rows in 100 classes, and 6,400 outputs."""

    def features(label: int, count: int) -> dict[str, torch.Tensor]:
        widths, draw = {"dinov2": 384, "resnet18": 512, "inception": 2048}, stream("features", label, count)
        return {
            name: torch.randn(count, width, generator=draw) + (torch.arange(width) == label) * 4
            for name, width in widths.items()
        }

    def score() -> dict[str, Any]:
        scorer = Scorer(
            MetricsConfig(), (features(label, rows // 100) for label in range(100)), [rows // 100] * 100, 800
        )
        made = [(features(label, 64), features(label, 8)["resnet18"]) for label in range(100)]
        return scorer.scores([Measured(outputs, [8] * 8, [1.0] * 8, 224, references) for outputs, references in made])

    return Workload((score() for _ in count()), rows)


def benchmarks(recipe: Recipe) -> dict[str, Benchmark]:
    """The rows of the recipe's methods, with the training loops first."""
    rows = {name: row for each in recipe.trained for name, row in METHODS[each].implementation().benchmarks().items()}
    rows["generate"] = Benchmark(_generate, trains=False)
    if not METHODS[method := recipe.generate.method].inverts:
        for name, sides in PHOTOS.items():
            rows[f"generate_{name}"] = Benchmark(partial(_generate_photo, method, *sides), False, False)
        rows["transform"] = Benchmark(partial(_transform, method), False, False)
    rows["trivial_augment"] = Benchmark(partial(_transform, None), False, False, by_default=False)
    for thousands in (25, 50, 100):
        rows[f"scoring_{thousands}k"] = Benchmark(partial(_scoring, 1000 * thousands), False, False, by_default=False)
    return dict(sorted(rows.items(), key=lambda item: not item[1].trains))
