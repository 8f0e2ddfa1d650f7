"""A row of plots, and its pictures for a wide screen and for a phone."""

import io
import math
from typing import Any

from matplotlib.figure import Figure

from hae.figures.sections import Plot

BLUE, ORANGE, GREY = "#2a6f97", "#d9711c", "#7b8791"
# In inches. On a phone, the narrow picture's 8-point text is about 10 px high.
WIDE, NARROW = 11, 4.2
NARROW_DPI = 170


def panels(count: int, height: float) -> tuple[Figure, list[Any]]:
    figure = Figure((WIDE, height), dpi=130, layout="constrained")
    panes = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panes


def _png(figure: Figure, dpi: float) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=dpi)
    return file.getvalue()


def as_plot(figure: Figure, narrow_columns: int = 1) -> Plot:
    """The figure as it is, and then with its panels stacked, which changes it."""
    wide = _png(figure, figure.dpi)
    panes: list[Any] = [axes for axes in figure.axes if axes.get_subplotspec()]  # A colour bar has none.
    row_height = figure.get_figheight() / panes[0].get_gridspec().nrows
    rows = math.ceil(len(panes) / narrow_columns)
    stacked = figure.add_gridspec(rows, narrow_columns)
    for place, axes in enumerate(panes):
        axes.set_subplotspec(stacked[place])
        axes.tick_params(labelleft=True)
    figure.set_size_inches(NARROW, rows * row_height)
    return Plot(wide, _png(figure, NARROW_DPI))
