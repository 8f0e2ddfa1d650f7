"""A row of plots, and its PNG file."""

import io
from typing import Any

from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2a6f97", "#d9711c", "#7b8791"


def panels(count: int, height: float) -> tuple[Figure, list[Any]]:
    figure = Figure((11, height), dpi=130, layout="constrained")
    panes = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panes


def plot_png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()
