"""UMAP of the codes on the Poincaré disk, beside UMAP of W+ (Figs. 9, 13, 15 and 16). It needs the `umap` extra."""

import io
import warnings
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from hae import ball

NEIGHBOURS = 15


def _umap() -> Any:
    """umap-learn imports pynndescent, which would compile for half a minute, and which given distances never reach."""
    import numba

    with patch.object(numba.config, "DISABLE_JIT", True):
        import pynndescent  # noqa: F401
    from umap import UMAP

    return UMAP


def layout(distances: Tensor, on_disk: bool, seed: int) -> np.ndarray:
    """Points [N, 2] for the distances [N, N]: in the plane, or inside the unit disk."""
    with warnings.catch_warnings(action="ignore"):  # It lists the features that a seed and given distances turn off.
        points = _umap()(
            n_neighbors=min(NEIGHBOURS, len(distances) - 1),
            metric="precomputed",
            output_metric="hyperboloid" if on_disk else "euclidean",
            random_state=seed % 2**32,
        ).fit_transform(distances.numpy())
    if not on_disk:
        return points
    # UMAP starts far from the hyperboloid's apex. Moving the points' middle there is an isometry.
    x = torch.from_numpy(points).double()
    lifted = torch.cat([x, (1 + x.square().sum(1, keepdim=True)).sqrt()], 1)
    mean = lifted.mean(0)
    middle = mean / (mean[2] ** 2 - mean[:2].square().sum()).sqrt()
    return ball.add(-middle[:2] / (1 + middle[2]), lifted[:, :2] / (1 + lifted[:, 2:])).numpy()


def maps_png(codes: Tensor, w_plus: Tensor, labels: Tensor, names: Sequence[str], hyperbolic: bool, seed: int) -> bytes:
    """One colour for each of up to 20 classes."""
    z, w = codes.double(), w_plus.flatten(1).double()
    apart = torch.stack([ball.distance(point, z) for point in z]) if hyperbolic else torch.cdist(z, z)
    panels = [
        ("Codes, on the Poincaré disk" if hyperbolic else "Euclidean codes", apart, hyperbolic),
        ("W+", torch.cdist(w, w), False),
    ]
    figure, colours = (
        Figure((11, 4.8), dpi=130, layout="constrained"),
        colormaps["tab10" if len(names) <= 10 else "tab20"],
    )
    for axes, (title, distances, on_disk) in zip(figure.subplots(1, 2), panels, strict=True):
        points = layout(((distances + distances.T) / 2).fill_diagonal_(0), on_disk, seed)
        dots = [axes.scatter(*points[labels == i].T, s=14, color=colours(i), linewidths=0) for i in range(len(names))]
        if on_disk:
            axes.add_patch(Circle((0, 0), 1, fill=False, color="#9aa5ae"))
        axes.set_title(title, fontsize=11)
        axes.set_aspect("equal")
        axes.set_axis_off()
    legend = figure.legend(
        dots, [name[:24] for name in names], loc="outside right center", frameon=False, markerscale=2
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with warnings.catch_warnings(action="ignore"):  # A class's name may need letters that the font lacks.
        figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()
