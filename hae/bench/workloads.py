"""The rows of `hae bench` that use a finished model, or none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from PIL import Image

from hae.bench.workbench import Workbench
from hae.data.dataset import Dataset
from hae.data.images import to_pil, to_signed
from hae.methods import PAPERS_METHOD
from hae.metrics.protocol import MetricsConfig
from hae.metrics.scores import Measured, Scorer
from hae.model import load
from hae.recipes.recipe import Recipe
from hae.seeding import seeded, stream

OUTPUTS, PHOTO_OUTPUTS = 32, 8
PHOTOS = {"128px": (128, 128), "1mp": (1200, 840), "12mp": (4000, 3000)}


@dataclass(frozen=True)
class Workload:
    """Each item that is drawn from `calls` does the work of `images` images."""

    calls: Iterator[Any]
    images: int


@dataclass(frozen=True)
class Row:
    """A row of the table.

    Attributes:
        workload: It is also given the images of a call, if the user chose them.
        method: The method whose untrained model it needs.
        comparable: Its calls give tensors, on which two devices can be compared.
    """

    workload: Callable[[Workbench, int | None], Workload]
    method: str | None = None
    comparable: bool = False
    by_default: bool = True


def _photo(width: int, height: int) -> Image.Image:
    with seeded("photo"):
        return to_pil(torch.randint(256, (1, 3, 12, 16), dtype=torch.uint8))[0].resize((width, height))


def _glyphs(bench: Workbench, number: int) -> torch.Tensor:
    data = Dataset(bench.input("data"))
    return data.pixels(torch.arange(number) % len(data.ids))


def _transforming(transform: Callable[[Image.Image], Any]) -> Workload:
    """PIL images of 224 px, on one thread, as in a DataLoader's worker."""
    photo = _photo(224, 224)

    def calls() -> Iterator[Any]:
        threads = torch.get_num_threads()
        while True:
            torch.set_num_threads(1)
            outputs = [transform(photo) for _ in range(OUTPUTS)]
            torch.set_num_threads(threads)
            yield outputs

    return Workload(calls(), OUTPUTS)


def _transform(bench: Workbench, _batch: int | None) -> Workload:
    return _transforming(bench.model(bench.recipe.generate.method).transform(1))


def _builtin_transform(_bench: Workbench, _batch: int | None) -> Workload:
    return _transforming(load("builtin", "cpu").transform(1))


def _trivial_augment(_bench: Workbench, _batch: int | None) -> Workload:
    from torchvision.transforms import v2

    return _transforming(v2.TrivialAugmentWide())


def _invert(bench: Workbench, batch: int | None) -> Workload:
    method = bench.model(PAPERS_METHOD).geodesic
    pixels = _glyphs(bench, batch or OUTPUTS)
    return Workload((method.invert(pixels) for _ in count()), len(pixels))


def _generate(bench: Workbench, batch: int | None) -> Workload:
    """The outputs of one reference, by the recipe's default method."""
    model = bench.model(bench.recipe.generate.method)
    n = batch or OUTPUTS
    (reference,) = _glyphs(bench, 1)
    return Workload((to_signed(model.outputs(reference, n, seed, model.edit())) for seed in count()), n)


def _generate_photo(width: int, height: int, bench: Workbench, batch: int | None) -> Workload:
    """The outputs of a colour photo, at its own size."""
    photo = _photo(width, height)
    model = bench.model(bench.recipe.generate.method)
    n = batch or PHOTO_OUTPUTS
    return Workload((len(model.generate([photo], n, seed=seed, size="original")) for seed in count()), n)


def _scoring(rows: int, _bench: Workbench, _batch: int | None) -> Workload:
    """Random features of the three networks' widths: so many real rows in 100 classes, and 6,400 outputs."""

    def features(label: int, count: int) -> dict[str, torch.Tensor]:
        widths = {"dinov2": 384, "resnet18": 512, "inception": 2048}
        draw = stream("features", label, count)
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


def model_rows(recipe: Recipe) -> dict[str, Row]:
    method = recipe.generate.method
    rows = {}
    if PAPERS_METHOD in recipe.trained:
        rows["invert"] = Row(_invert, PAPERS_METHOD, comparable=True)
    rows["generate"] = Row(_generate, method, comparable=True)
    if not recipe.model[method].implementation.inverts:
        rows |= {f"generate_{name}": Row(partial(_generate_photo, *sides), method) for name, sides in PHOTOS.items()}
        rows["transform"] = Row(_transform, method)
    rows["transform_builtin"] = Row(_builtin_transform, by_default=False)
    rows["trivial_augment"] = Row(_trivial_augment, by_default=False)
    for thousands in (25, 50, 100):
        rows[f"scoring_{thousands}k"] = Row(partial(_scoring, 1000 * thousands), by_default=False)
    return rows
