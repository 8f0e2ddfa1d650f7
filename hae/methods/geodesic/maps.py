"""UMAP of the codes on the Poincaré disk, beside UMAP of W+ (Figs. 9, 13, 15 and 16). It needs the `umap` extra."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from hae import ball
from hae.figures.canvas import as_plot
from hae.figures.sections import Plot
from hae.plain_geoopt import geoopt
from hae.seeding import stream

NEIGHBOURS = 15
NEGATIVES = 5
STEPS = 400


def _graph(distances: Tensor, seed: int) -> tuple[Tensor, Tensor, float, float]:
    """UMAP's weighted edges [2, E] and [E], and the a and b of its similarity 1 / (1 + a d^2b).

    Numba would compile umap-learn for two minutes, in every new process. The graph is quick without it.
    """
    import numba

    with ExitStack() as restored, warnings.catch_warnings(action="ignore"):
        restored.callback(setattr, numba.config, "DISABLE_JIT", numba.config.DISABLE_JIT)  # type: ignore[attr-defined]
        numba.config.DISABLE_JIT = True  # type: ignore[attr-defined]
        from umap.umap_ import find_ab_params, fuzzy_simplicial_set

        count = min(NEIGHBOURS, len(distances) - 1)
        state = np.random.RandomState(seed % 2**32)
        nearest = distances.float().topk(count, largest=False)
        near = nearest.values.numpy()
        places = nearest.indices.numpy()
        graph = fuzzy_simplicial_set(distances.numpy(), count, state, "precomputed", {}, places, near)[0].tocoo()
        a, b = find_ab_params(spread=1.0, min_dist=0.1)
    return torch.tensor(np.stack([graph.row, graph.col])).long(), torch.tensor(graph.data), float(a), float(b)


@torch.enable_grad()
def layout(distances: Tensor, on_disk: bool, seed: int) -> np.ndarray:
    """Points [N, 2] for the distances [N, N], in the plane or inside the unit disk, that minimise UMAP's loss."""
    (heads, tails), weights, a, b = _graph(distances, seed)
    draw = stream(seed, "layout")
    squared = distances.double().square()
    start = torch.linalg.eigh(squared.mean(0) + squared.mean(1)[:, None] - squared - squared.mean())[1][:, -2:]
    # Steps are measured on the disk itself: steps in flat coordinates would strand points among other classes.
    space = geoopt.PoincareBall() if on_disk else geoopt.Euclidean(1)
    x = geoopt.ManifoldParameter(space.expmap(torch.zeros_like(start), start / start.std()), space)
    optimiser = geoopt.optim.RiemannianAdam([x])

    def odds(one: Tensor, other: Tensor) -> Tensor:
        squares = (x[one] - x[other]).square().sum(-1)
        if on_disk:
            room = 1 - x.square().sum(-1)
            squares = (2 * (squares / (room[one] * room[other]) + 1e-12).sqrt().asinh()).square()
        return a * (squares + 1e-3) ** b

    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = 0.5 * (1 - step / STEPS)
        negatives = torch.randint(len(x), (NEGATIVES, len(heads)), generator=draw)
        (weights * (odds(heads, tails).log1p() + odds(heads, negatives).reciprocal().log1p().sum(0))).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    return x.detach().numpy()


def maps_plot(codes: Tensor, w_plus: Tensor, labels: Tensor, names: Sequence[str], hyperbolic: bool, seed: int) -> Plot:
    """UMAP's maps of the codes and of W+, with one colour for each of up to 20 classes."""
    z = codes.double()
    w = w_plus.flatten(1).double()
    between_codes = ball.distances(z) if hyperbolic else torch.cdist(z, z)
    panels = [
        ("Codes, on the Poincaré disk" if hyperbolic else "Euclidean codes", between_codes, hyperbolic),
        ("W+", torch.cdist(w, w), False),
    ]
    figure = Figure((11, 4.8), dpi=130, layout="constrained")
    colours = colormaps["tab10" if len(names) <= 10 else "tab20"]
    for axes, (title, distances, on_disk) in zip(figure.subplots(1, 2), panels, strict=True):
        points = layout(((distances + distances.T) / 2).fill_diagonal_(0), on_disk, seed)
        dots = [axes.scatter(*points[labels == i].T, s=14, color=colours(i), linewidths=0) for i in range(len(names))]
        if on_disk:
            axes.add_patch(Circle((0, 0), 1, fill=False, color="#9aa5ae"))
        axes.set_title(title, fontsize=11)
        axes.set_aspect("equal")
        axes.set_axis_off()
    legend = figure.legend(
        dots, [name[:24] for name in names], loc="outside lower center", ncols=2, frameon=False, markerscale=2
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with warnings.catch_warnings(action="ignore"):  # A class's name may need letters that the font lacks.
        return as_plot(figure)
