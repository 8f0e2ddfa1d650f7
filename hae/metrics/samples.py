"""The outputs that the `generate` stage stores, and the references behind them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hae import legacy
from hae.data.dataset import Dataset
from hae.data.table import Shards, write_shards
from hae.metrics.references import reference_rows


@dataclass(frozen=True)
class Reference:
    """An image that outputs come from. `group` is rare, validation or unseen; `row` is its place in the data set."""

    group: str
    name: str
    row: int


def choose_references(data: Dataset, count: int, seed: int) -> list[Reference]:
    groups = {"rare": data.rare, "validation": data.scored("validation"), "unseen": data.scored("unseen")}
    return [
        Reference(group, name, row)
        for group, names in groups.items()
        for name in names
        for row in reference_rows(data, name, 1 if group == "rare" else count, seed).tolist()
    ]


def write_samples(folder: Path, references: list[Reference], samples: Iterable[np.ndarray], outputs: int) -> None:
    write_shards(folder / "samples", zip((str(r.row) for r in references), samples, strict=True))
    description = {"first": 0, "outputs": outputs, "references": [asdict(reference) for reference in references]}
    (folder / "references.json").write_text(json.dumps(description))


class Samples:
    """Reads what `write_samples` wrote. Its `places` are indices of `references`."""

    def __init__(self, folder: Path) -> None:
        description = json.loads((folder / "references.json").read_text())
        self.references = [Reference(**entry) for entry in description["references"]]
        first = description.get("first", legacy.FIRST_OUTPUT_COLUMN)
        self._table = Shards(folder / "samples")
        self._columns = slice(first, first + description["outputs"])

    def places(self, group: str) -> Tensor:
        return torch.tensor([i for i, r in enumerate(self.references) if r.group == group], dtype=torch.long)

    def rows(self, places: Tensor) -> Tensor:
        return torch.tensor([self.references[place].row for place in places.tolist()])

    def outputs(self, places: Tensor) -> Tensor:
        """uint8 [N, outputs, 3, H, W]."""
        return self._table.read(places)[:, self._columns]
