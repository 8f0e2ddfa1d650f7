"""The report's sections on the paper's method."""

from importlib.util import find_spec

import torch

from hae.data.dataset import Dataset
from hae.data.images import png
from hae.data.photos import as_photos
from hae.data.same_class import labels_of
from hae.figures.sections import Section
from hae.figures.sheets import sheet
from hae.methods.geodesic import figures
from hae.methods.geodesic.method import Geodesic
from hae.methods.implementation import ReportInputs
from hae.metrics.inversion import POOR, inversion_error
from hae.metrics.references import pictured_references

CLASSES_MAPPED = 10


def _maps(method: Geodesic, data: Dataset, per_class: int, seed: int) -> list[Section]:
    """The UMAP figure, where it is asked for and its optional package is installed."""
    if not per_class or not find_spec("umap"):
        return []
    from hae.methods.geodesic.maps import maps_plot

    names = data.scored("unseen")[:CLASSES_MAPPED]
    rows = [data.rows[name][:per_class] for name in names]
    pixels = data.pixels(torch.cat(rows))
    labels = labels_of(rows)
    section = Section(
        "maps of the codes",
        "UMAP of unseen classes' images (Figs. 9, 13, 15 and 16). It keeps neighbours together. A point's distance "
        "from the disk's centre is UMAP's choice, and not the code's radius.",
        plot=maps_plot(method.points(pixels), method.invert(pixels), labels, names, method.hyperbolic, seed),
    )
    return [section]


def sections(method: Geodesic, inputs: ReportInputs) -> list[Section]:
    edit = inputs.generate
    seed = inputs.seed
    names, pairs = pictured_references(inputs.data, seed)
    references = torch.stack([pair[0] for pair in pairs])
    columns = {
        "Reference": references,
        "pSp": method.inversions(references),
        "Via the ball": method.render(method.points(references)),
    }
    if edit.refine:
        columns["Refined"] = torch.stack([method.reconstruct(photo, edit.options) for photo in as_photos(references)])
    *_, redrawn = columns.values()
    lost = [
        f"{share:.0%} lost" if share <= 1 else "all lost" for share in inversion_error(references, redrawn).tolist()
    ]
    strips = torch.stack(list(columns.values()), 1)[:, :, None]
    grids = (figures.perturbations(method, one, edit.radii, inputs.report.steps, seed) for one in references[:2])
    paths = (figures.interpolations(method, ends, edit.radii) for ends in references[:4].split(2) if len(ends) == 2)
    return [
        Section(
            "inversions",
            "Every output starts from the image in the last column. Each row gives the share of its variance that is "
            f"lost there, which no edit brings back. Over {POOR:.0%} is poor. The paper's figures, which follow, are "
            "never refined.",
            sheets={"": png(sheet([list(row) for row in strips], lost, list(columns)))},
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
        *_maps(method, inputs.data, inputs.report.mapped, seed),
    ]
