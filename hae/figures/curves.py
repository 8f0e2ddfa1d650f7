"""Training curves."""

import math

from matplotlib.figure import Figure

from hae.figures.canvas import BLUE, WIDE, as_plot
from hae.figures.sections import Plot

COLUMNS = 4


def curves_plot(rows: list[dict[str, float]]) -> Plot:
    """One small plot against `step` for each other name in the rows."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "step"]
    lines = math.ceil(len(names) / COLUMNS)
    figure = Figure((WIDE, 2.1 * lines), dpi=130, layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, COLUMNS, place)
        steps, values = zip(*((row["step"], row[name]) for row in rows if name in row), strict=True)
        axes.plot(steps, values, color=BLUE, linewidth=1.2, marker="." if len(steps) < 10 else "")
        axes.set_title(name.replace("_", " "), fontsize=10, loc="left")
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("step", fontsize=9)
    return as_plot(figure, narrow_columns=2)
