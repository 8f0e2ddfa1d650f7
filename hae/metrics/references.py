"""The references that a model is shown and scored on, and what it makes of them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import to_pil, to_pixels
from hae.data.table import Shards, write_shards
from hae.editor import Editor
from hae.errors import require, require_at_least
from hae.methods.geodesic.perturbation import LARGEST_RADIUS, Sampling
from hae.seeding import stream

PER_RADIUS = 4


@dataclass(frozen=True)
class GenerateConfig(Sampling):
    """The model's default edit, and the samples that are drawn with it.

    Args:
        references: References of a class, or half of its images if that is fewer.
        outputs: New images from each reference.
        radii: The radii that the report shows side by side.
    """

    references: int = 10
    outputs: int = 16
    radii: tuple[float, ...] = (6.21, 5.5, 5.0, 4.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, references=self.references)
        require_at_least(2, outputs=self.outputs)
        require(
            self.radii and all(0 < radius <= LARGEST_RADIUS for radius in self.radii),
            f"radii must be above 0 and at most 6.2126, not {list(self.radii)}",
        )


@dataclass(frozen=True)
class Reference:
    """`group` is rare, validation or unseen; `row` is the image's place in the data set."""

    group: str
    name: str
    row: int


def reference_rows(data: Dataset, name: str, count: int, seed: int) -> Tensor:
    """`count` rows of a class, or half of them if that is fewer."""
    rows = data.rows[name][torch.randperm(len(data.rows[name]), generator=stream(seed, "references", name))]
    return rows[: max(min(count, len(rows) // 2), 1)]


def choose_references(data: Dataset, count: int, seed: int) -> list[Reference]:
    groups = {"rare": data.rare, "validation": data.scored("validation"), "unseen": data.scored("unseen")}
    return [
        Reference(group, name, row)
        for group, names in groups.items()
        for name in names
        for row in reference_rows(data, name, 1 if group == "rare" else count, seed).tolist()
    ]


def sample(model: Editor, pixels: Tensor, config: GenerateConfig, seed: int) -> np.ndarray:
    """For one reference [1, 3, H, W]: its inversion and reconstruction, its outputs, then some for each radius."""
    image = to_pil(pixels)
    made = to_pil(model.inversions(pixels)) + model.reconstruct(image)
    made += model.generate(image, config.outputs, seed=seed)[0]
    for radius in config.radii:
        made += model.generate(image, PER_RADIUS, seed=seed, radius=radius)[0]
    return to_pixels(made).numpy()


def write_samples(folder: Path, references: list[Reference], samples: Iterable[np.ndarray], outputs: int) -> None:
    write_shards(folder / "samples", zip((str(r.row) for r in references), samples, strict=True))
    description = {"outputs": outputs, "references": [asdict(reference) for reference in references]}
    (folder / "references.json").write_text(json.dumps(description))


class Samples:
    """Reads what `write_samples` wrote. Each method takes places in `references`, and gives uint8 pixels."""

    def __init__(self, folder: Path) -> None:
        description = json.loads((folder / "references.json").read_text())
        self.references = [Reference(**entry) for entry in description["references"]]
        self._table, self._end = Shards(folder / "samples"), 2 + description["outputs"]

    def places(self, group: str) -> Tensor:
        return torch.tensor([i for i, r in enumerate(self.references) if r.group == group], dtype=torch.long)

    def rows(self, places: Tensor) -> Tensor:
        return torch.tensor([self.references[place].row for place in places.tolist()])

    def inversions(self, places: Tensor) -> Tensor:
        """[N, 3, H, W], from W+ with no ball."""
        return self._table.read(places)[:, 0]

    def reconstructions(self, places: Tensor) -> Tensor:
        """[N, 3, H, W], through the ball with no edit."""
        return self._table.read(places)[:, 1]

    def outputs(self, places: Tensor) -> Tensor:
        """[N, outputs, 3, H, W]."""
        return self._table.read(places)[:, 2 : self._end]

    def by_radius(self, places: Tensor) -> Tensor:
        """[N, radii, PER_RADIUS, 3, H, W]."""
        return self._table.read(places)[:, self._end :].unflatten(1, (-1, PER_RADIUS))
