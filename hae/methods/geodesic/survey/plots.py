"""The plots of HAE's own geometry, from `Survey.run`'s values for one or more models, by label."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hae import ball
from hae.figures.canvas import GREY, as_plot, panels
from hae.figures.sections import Plot
from hae.methods.geodesic.survey.measures import linear_step


def steps_plot(surveys: Mapping[str, Mapping[str, Any]]) -> Plot:
    figure, (across, along) = panels(2, 3.8)
    for label, survey in surveys.items():
        radii = np.array([row["radius"] for row in survey["steps"]])
        for axes, name in ((across, "across"), (along, "along")):
            axes.plot(radii, [row[name] for row in survey["steps"]], "o-", markersize=4, label=label)
            axes.set(xlabel="radius", yscale="log", title=f"A step {name} the code's ray")
        if survey["hyperbolic"]:
            flat = np.array([linear_step(radius, True) for radius in radii])
            across.plot(radii, flat / flat[0] * survey["steps"][0]["across"], ":", color=GREY, label="A linear decoder")
    along.sharey(across)
    along.autoscale()
    across.set_ylabel("image change per unit step")
    across.legend(frameon=False)
    return as_plot(figure)


def radii_plot(radii: list[float]) -> Plot:
    figure, (axes,) = panels(1, 2.0)
    axes.hist(radii, np.linspace(0, ball.BOUNDARY + 0.01, 63))
    axes.set(xlabel="radius of an image's code", ylabel="images")
    return as_plot(figure)
