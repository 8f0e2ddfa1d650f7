"""The figures that a model's report shows of the unseen classes."""

from dataclasses import dataclass
from importlib.util import find_spec

import torch

from hae.data.dataset import Dataset
from hae.editor import Editor
from hae.errors import require, require_between
from hae.figures.sheets import png
from hae.methods.geodesic import figures as edits
from hae.methods.warp import figures as warps
from hae.metrics.references import GenerateConfig, reference_rows

CLASSES_EDITED, CLASSES_MAPPED = 6, 10


@dataclass(frozen=True)
class ReportConfig:
    """The report's figures.

    Args:
        steps: The steps that are shown for each of generate.radii.
        mapped: Images of each class on the UMAP figure, which needs the `umap` extra. 0 leaves it out.
    """

    steps: tuple[float, ...] = (6.0, 7.0, 8.0, 9.0)
    mapped: int = 48

    def __post_init__(self) -> None:
        require(self.steps and all(0 <= step < 100 for step in self.steps), "steps must be between 0 and 100")
        require_between(0, 400, mapped=self.mapped)
        require(self.mapped not in (1, 2, 3), f"mapped must be 0, or at least 4, not {self.mapped}")


def report_figures(
    model: Editor, data: Dataset, edit: GenerateConfig, config: ReportConfig, seed: int
) -> dict[str, list[bytes]]:
    """PNG files, by the kind of figure."""
    names = data.scored("unseen")[:CLASSES_EDITED]
    references = data.pixels(torch.cat([reference_rows(data, name, 1, seed) for name in names]))
    pictures = {
        "perturbations": [edits.perturbations(model, one, edit.radii, config.steps, seed) for one in references[:2]],
        "interpolations": [
            edits.interpolations(model, ends, edit.radii) for ends in references[:4].split(2) if len(ends) == 2
        ],
        "walk": [edits.walk_to_centre(model, references, names)],
        "one_edit": [edits.one_edit(model, references, names, edit, seed)],
        "children": [edits.children(model, references, names, seed)],
    }
    if edit.method == "warp":
        warper, pairs = model.warp(edit.keep)[0], [data.pixels(reference_rows(data, name, 2, seed)) for name in names]
        pictures["warp_strengths"] = [warps.by_strength(warper, references, names, seed)]
        pictures["warp_interpolations"] = [warps.interpolations(warper, pairs, names)]
        pictures["warp_transfers"] = [warps.transfers(warper, pairs, references, names)]
    figures = {kind: list(map(png, each)) for kind, each in pictures.items()}
    figures["maps"] = []
    if config.mapped and find_spec("umap"):
        from hae.methods.geodesic.maps import maps_png

        names = data.scored("unseen")[:CLASSES_MAPPED]
        rows = [data.rows[name][: config.mapped] for name in names]
        pixels, labels = data.pixels(torch.cat(rows)), torch.repeat_interleave(torch.tensor(list(map(len, rows))))
        figures["maps"] = [maps_png(model.codes(pixels), model.w_plus(pixels), labels, names, model.hyperbolic, seed)]
    return figures
