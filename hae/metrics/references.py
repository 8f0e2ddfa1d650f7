"""The references that a model is shown and scored on."""

from dataclasses import dataclass

from torch import Tensor

from hae.data.dataset import Dataset
from hae.errors import require_at_least
from hae.seeding import shuffled

CLASSES_PICTURED = 6


@dataclass(frozen=True, kw_only=True)
class ReferencesConfig:
    """The samples that are drawn to be scored.

    Args:
        references: References of a class, or half of its images if that is fewer.
        outputs: New images from each reference.
    """

    references: int = 10
    outputs: int = 16

    def __post_init__(self) -> None:
        require_at_least(1, references=self.references)
        require_at_least(2, outputs=self.outputs)


def reference_rows(data: Dataset, name: str, count: int, seed: int) -> Tensor:
    """A class's references: `count` of its rows, or half of them if that is fewer."""
    rows = data.rows[name]
    return shuffled(rows, seed, "references", name)[: max(min(count, len(rows) // 2), 1)]


def pictured_references(data: Dataset, seed: int) -> tuple[list[str], list[Tensor]]:
    """The first unseen classes, each with up to two images [N, 3, H, W]. None is picked by its result."""
    names = data.scored("unseen")[:CLASSES_PICTURED]
    return names, [data.pixels(reference_rows(data, name, 2, seed)) for name in names]
