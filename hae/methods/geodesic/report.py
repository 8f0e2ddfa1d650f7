"""The report's sections on the paper's method."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.data.same_class import labels_of
from hae.errors import require, require_between
from hae.figures.sections import Section
from hae.figures.sheets import sheet
from hae.methods.geodesic import figures
from hae.methods.geodesic.method import Geodesic
from hae.metrics.inversion import POOR, inversion_error
from hae.metrics.references import pictured_references

if TYPE_CHECKING:
    from hae.recipes.recipe import Recipe

CLASSES_MAPPED = 10


@dataclass(frozen=True)
class ReportConfig:
    """The report's figures of the paper's method.

    Args:
        steps: The steps that are shown for each of generate.radii.
        mapped: Images of each class on the UMAP figure, which is drawn where the `umap` extra is installed.
    """

    steps: tuple[float, ...] = (6.0, 7.0, 8.0, 9.0)
    mapped: int = 48

    def __post_init__(self) -> None:
        require(self.steps and all(0 <= step < 100 for step in self.steps), "steps must be between 0 and 100")
        require_between(0, 400, mapped=self.mapped)
        require(self.mapped not in (1, 2, 3), f"mapped must be 0, or at least 4, not {self.mapped}")


def _maps(method: Geodesic, data: Dataset, each: int, seed: int) -> list[Section]:
    """The UMAP figure, where it is asked for and its optional package is installed."""
    if not each or not find_spec("umap"):
        return []
    from hae.methods.geodesic.maps import maps_png

    names = data.scored("unseen")[:CLASSES_MAPPED]
    rows = [data.rows[name][:each] for name in names]
    pixels, labels = data.pixels(torch.cat(rows)), labels_of(rows)
    section = Section(
        "maps of the codes",
        "UMAP of unseen classes' images (Figs. 9, 13, 15 and 16). It keeps neighbours together. A point's distance "
        "from the disk's centre is UMAP's choice, and not the code's radius.",
        plot=maps_png(method.points(pixels), method.invert(pixels), labels, names, method.hyperbolic, seed),
    )
    return [section]


def sections(method: Geodesic, data: Dataset, recipe: "Recipe") -> list[Section]:
    edit, seed, (names, pairs) = recipe.generate, recipe.seed, pictured_references(data, recipe.seed)
    references = torch.stack([pair[0] for pair in pairs])
    redrawn = method.render(method.points(references))
    lost = [
        f"{share:.0%} lost" if share <= 1 else "all lost" for share in inversion_error(references, redrawn).tolist()
    ]
    strips = torch.stack([references, method.inversions(references), redrawn], 1)[:, :, None]
    grids = (figures.perturbations(method, one, edit.radii, recipe.report.steps, seed) for one in references[:2])
    paths = (figures.interpolations(method, ends, edit.radii) for ends in references[:4].split(2) if len(ends) == 2)
    return [
        Section(
            "inversions",
            "Every edit starts from the image as it comes back through the ball. Each row gives the share of its "
            f"variance that is lost there, which no edit brings back. Over {POOR:.0%} is poor.",
            sheets={"": png(sheet([list(row) for row in strips], lost, ["Reference", "pSp", "Via the ball"]))},
        ),
        Section(
            "radius against step",
            "The same step turns a code further at a smaller radius, so the images vary more and keep their class "
            "less. Every cell moves towards the same three seen images (the paper's Figs. 4, 5 and 18).",
            sheets=dict(zip(names, map(png, grids), strict=False)),
        ),
        Section(
            "interpolation",
            "Between two unseen references: at fixed radii, on the ball's own geodesic if there is a ball, and on "
            "the straight line in W+ (Figs. 6 and 17).",
            sheets=dict(zip(names[::2], map(png, paths), strict=False)),
        ),
        Section(
            "the walk to the centre",
            "Each code moves along its own ray, from the boundary to the image that all codes share (Fig. 7).",
            sheets={"": png(figures.walk_to_centre(method, references, names))},
        ),
        Section(
            "one edit, several classes",
            "Within a column, every reference turns towards the same seen image (Fig. 10).",
            sheets={"": png(figures.one_edit(method, references, names, edit.radius, edit.step, seed))},
        ),
        Section(
            "children of an abstract parent",
            "The reference is shrunk to a parent, the parent is perturbed into relatives, and each relative is moved "
            "back out to the boundary (Appendix F). These are not meant to keep the class.",
            sheets={"": png(figures.children(method, references, names, seed))},
        ),
        *_maps(method, data, recipe.report.mapped, seed),
    ]
