"""The studies' plots, as PNG files."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from hae.figures.canvas import BLUE, GREY, ORANGE, as_plot, panels
from hae.figures.sections import Plot
from hae.figures.tables import heading, with_interval
from hae.intervals import Estimate
from sweeps.results.front import Point, front

LABEL_WIDTH = 24


def _reach(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.array(
        [(0, 0) if e.low is None or e.high is None else (e.value - e.low, e.high - e.value) for e in estimates]
    ).T


def heat_maps(
    options: Mapping[str, Sequence[float]],
    cells: Mapping[tuple[float, ...], Mapping[str, float]],
    names: Sequence[str],
    chosen: tuple[float, ...] | None,
) -> Plot:
    """Darker is better. A failed trial leaves a blank."""
    (down, rows), (across, columns) = options.items()
    figure, panes = panels(len(names), min(1.2 + 0.4 * len(rows), 14))
    for axes, name in zip(panes, names, strict=True):
        grid = np.array([[cells.get((r, s), {}).get(name, math.nan) for s in columns] for r in rows])
        image = axes.imshow(grid, cmap="Blues" if heading(name).endswith("↑") else "Blues_r", aspect="auto")
        for (row, column), value in np.ndenumerate(grid):
            if not math.isnan(value) and len(columns) <= 6:
                dark = sum(image.to_rgba(value)[:3]) < 1.7
                axes.text(
                    column, row, with_interval(value), ha="center", va="center", color="white" if dark else "black"
                )
        if chosen:
            corner = (columns.index(chosen[1]) - 0.5, rows.index(chosen[0]) - 0.5)
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, color=ORANGE, linewidth=2, clip_on=False, zorder=3))
        axes.set_xticks(range(len(columns)), [f"{value:g}" for value in columns])
        axes.set_yticks(range(len(rows)), [f"{value:g}" for value in rows])
        axes.set(xlabel=across, ylabel=down, title=heading(name))
        if len(columns) > 6:
            figure.colorbar(image)
    return as_plot(figure)


def _trade_axes(axes: Any, names: Mapping[str, str], retention: float) -> None:
    axes.axvline(retention, color=GREY, linestyle=":", linewidth=1)
    axes.set(xlabel=heading(names["retention"]), ylabel=heading(names["diversity"]), xlim=(0, 1.03))


def trade_off(
    points: Mapping[str, Point],
    chosen: str | None,
    baselines: Mapping[str, Point],
    names: Mapping[str, str],
    retention: float,
) -> Plot:
    figure, (axes,) = panels(1, 4.8)
    labels = list(points)
    places = front(list(points.values()))
    axes.scatter(*zip(*points.values(), strict=True), s=16, color="#a9c7da")
    axes.plot(*zip(*(points[labels[place]] for place in places), strict=True), "o-", color=BLUE, markersize=5)
    if chosen:
        axes.scatter(*points[chosen], s=170, facecolors="none", edgecolors=ORANGE, linewidths=2, zorder=3)
    for (label, at), marker in zip(baselines.items(), cycle("sD^v")):
        axes.scatter(*at, marker=marker, color=GREY, label=label)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    named = list[Point]()
    line = max(y for _, y in [*points.values(), *baselines.values()]) / 30
    for label in filter(None, [chosen, *(labels[place] for place in places)]):
        x, y = points[label]
        if all(abs(x - other[0]) > 0.18 or abs(y - other[1]) > line for other in named):  # Else they would overlap.
            named.append(points[label])
            axes.annotate(label, (x, y), (6, 5), textcoords="offset points", fontsize=8, color=BLUE)
    _trade_axes(axes, names, retention)
    return as_plot(figure)


def fronts(curves: Mapping[str, Sequence[Sequence[Point]]], names: Mapping[str, str], retention: float) -> Plot:
    """For each variant, a faint line for each seed and a firm one for their mean."""
    figure, (axes,) = panels(1, 4.8)
    for place, (label, seeds) in enumerate(curves.items()):
        for curve in seeds:
            axes.plot(*np.array(curve).T, color=f"C{place}", alpha=0.25, linewidth=1)
        axes.plot(*np.mean(np.array(seeds), 0).T, "o-", color=f"C{place}", label=label, markersize=4)
    axes.legend(frameon=False)
    _trade_axes(axes, names, retention)
    return as_plot(figure)


def along(setting: str, titled: Mapping[str, tuple[Mapping[float, Estimate], Mapping[str, float]]]) -> Plot:
    """For each title: a score at each value of the setting, and the baselines' levels."""
    figure, panes = panels(len(titled), 3.4)
    colours: dict[str, str] = {}
    for axes, (title, (scores, levels)) in zip(panes, titled.items(), strict=True):
        values = list(scores.values())
        axes.errorbar(
            list(scores), [e.value for e in values], _reach(values), fmt="o-", color=BLUE, label="HAE", capsize=2
        )
        for label, level in levels.items():
            colour = colours.setdefault(label, f"C{len(colours) + 1}")
            axes.axhline(level, color=colour, linestyle="--", linewidth=1, label=label)
        axes.locator_params("x", nbins=5)
        axes.set(xlabel=setting, title=title)
        axes.invert_xaxis()
    figure.legend(*panes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return as_plot(figure)


def by_radius(titled: Mapping[str, Mapping[str, Mapping[float, Estimate]]], score: str) -> Plot:
    """For each title, labelled curves from the boundary to the centre."""
    figure, panes = panels(len(titled), 3.4)
    for axes, (title, curves) in zip(panes, titled.items(), strict=True):
        for (label, curve), colour in zip(curves.items(), (BLUE, ORANGE), strict=True):
            values = list(curve.values())
            axes.errorbar(list(curve), [e.value for e in values], _reach(values), fmt="o-", color=colour, label=label)
        axes.set(xlabel="radius", ylabel=score, title=title, ylim=(-0.1, 1.05))
        axes.invert_xaxis()
    panes[0].legend(frameon=False)
    return as_plot(figure)


def by_setting(rows: Sequence[Mapping[str, Any]], settings: Sequence[str]) -> Plot:
    """Each row has its `score`, its `state` and some of the settings."""
    figure, panes = panels(len(settings), 3)
    for axes, name in zip(panes, settings, strict=True):
        for state, colour in (("stopped", "#b9c2c9"), ("finished", BLUE)):
            shown = [row for row in rows if row["state"] == state and row.get(name)]
            axes.scatter([row[name] for row in shown], [row["score"] for row in shown], s=18, color=colour, label=state)
        axes.set(xlabel=name, xscale="log" if any(row.get(name) for row in rows) else "linear")
        axes.tick_params(which="minor", labelbottom=False)
    panes[0].set_ylabel("score")
    figure.legend(*panes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return as_plot(figure)


def spectra(by_size: Mapping[int, Mapping[str, Sequence[Mapping[str, float]]]]) -> Plot:
    """For each size, each model's singular values over its largest."""
    figure, panes = panels(len(by_size), 3.8)
    for axes, (size, models) in zip(panes, by_size.items(), strict=True):
        for place, (label, curve) in enumerate(models.items()):
            ranks = range(1, len(curve) + 1)
            axes.plot(ranks, [row["singular"] for row in curve], color=f"C{place}", label=label)
            axes.plot(ranks, [row["singular_null"] for row in curve], ":", color=f"C{place}", linewidth=0.8)
        axes.set(xlabel="singular value", yscale="log", title=f"{size} dimensions")
        axes.legend(frameon=False, fontsize=8, loc="lower left")
    return as_plot(figure)


def by_row(labels: Sequence[str], titled: Mapping[str, Mapping[str, Estimate]]) -> Plot:
    """For each title, the scores of a table's rows, with their intervals."""
    wrapped = [textwrap.fill(label, LABEL_WIDTH) for label in labels]
    lines = 1 + max(label.count("\n") for label in wrapped)
    figure, panes = panels(len(titled), min(1.2 + (0.13 + 0.17 * lines) * len(labels), 40))
    for axes, (title, scores) in zip(panes, titled.items(), strict=True):
        places = list(map(labels.index, scores))
        values = list(scores.values())
        axes.errorbar([each.value for each in values], places, xerr=_reach(values), fmt="o", color=BLUE, capsize=2)
        axes.set_yticks(range(len(labels)), wrapped, parse_math=False)
        axes.tick_params(labelleft=axes is panes[0])
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.set_title(title, fontsize=8)
    return as_plot(figure)
