"""The references that a model is shown and scored on, and the edit that it makes of them."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.sizes import as_size
from hae.errors import require, require_at_least
from hae.methods import PAPERS_METHOD, Edit, checked_edit, declared_options, require_method
from hae.methods.calibration import USUAL_KEEP
from hae.methods.geodesic import USUAL_RADIUS, USUAL_STEP, require_radius
from hae.seeding import shuffled

CLASSES_PICTURED = 6


@dataclass(frozen=True)
class GenerateConfig:
    """The model's defaults, and the samples that are drawn with them.

    Args:
        method: The default one, which must be among the methods.
        radius: Of `geodesic`: distance from the ball's centre, up to 6.2126. Smaller gives more variety.
        step: Of `geodesic`: hyperbolic distance from the rescaled reference to the output.
        keep: Of the other methods: how often an output keeps its class, as a share of how often a real image does.
        strength: Of those methods: the size of the edit, in place of keep. 0 gives a copy, and 1 a usual edit.
        mirror: Of those methods: false forbids mirror images, which are otherwise made where the data allows them.
        references: References of a class, or half of its images if that is fewer.
        outputs: New images from each reference.
        radii: The radii that the report shows side by side.
        size: Of the model's outputs: `original`, the shorter side in pixels, or the square of data.resolution.
            Scores are always measured on that square.
    """

    method: str = PAPERS_METHOD
    radius: float = USUAL_RADIUS
    step: float = USUAL_STEP
    keep: float = USUAL_KEEP
    references: int = 10
    outputs: int = 16
    radii: tuple[float, ...] = (6.21, 5.5, 5.0, 4.5)
    size: int | str = "resolution"
    strength: float | None = None
    mirror: bool | None = None

    def __post_init__(self) -> None:
        require_method(self.method)
        as_size(self.size)
        for name, value in self.options.items():
            declared_options()[name].checked(value)
        require_at_least(1, references=self.references)
        require_at_least(2, outputs=self.outputs)
        require(self.radii, "radii needs at least one value")
        for radius in self.radii:
            require_radius(radius, "radii")

    @property
    def options(self) -> dict[str, Any]:
        """Those that are set."""
        return {name: value for name, value in vars(self).items() if name in declared_options() and value is not None}

    def edit(self, method: str | None = None) -> Edit:
        return checked_edit(method or self.method, {}, self.options)


def reference_rows(data: Dataset, name: str, count: int, seed: int) -> Tensor:
    """`count` rows of a class, or half of them if that is fewer."""
    rows = data.rows[name]
    return shuffled(rows, seed, "references", name)[: max(min(count, len(rows) // 2), 1)]


def pictured_references(data: Dataset, seed: int) -> tuple[list[str], list[Tensor]]:
    """The first unseen classes, each with up to two images [N, 3, H, W]. None is picked by its result."""
    names = data.scored("unseen")[:CLASSES_PICTURED]
    return names, [data.pixels(reference_rows(data, name, 2, seed)) for name in names]
