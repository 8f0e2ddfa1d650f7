"""What the `geometry` stage found, in words and tables. The `ablation` study shows it for two models."""

from collections.abc import Mapping
from typing import Any

from hae.figures.sections import Cell, Section, Table, text, verdict
from hae.intervals import Estimate
from hae.methods.geodesic.survey.measures import linear_step

Results = Mapping[str, Any]

SPACES = {"w_plus": "W+", "ball": "The ball", "tangent": "The ball's log0", "images": "The images themselves"}
WAYS = {
    "straight": "Straight in log0",
    "poincare": "Poincaré geodesic",
    "rim": "Pushed out to the boundary",
    "w_plus": "Straight in W+",
    "optimised": "Optimised",
    "chord": "A cross-fade, the least",
}
MEASURES = {
    "margin": "Margin ↑",
    "neighbour": "Nearest neighbour ↑",
    "f_score": "F-score ↑",
    "correlation": "Residual c ↓",
}
# A step's effect may vary this many times over the radii, and still count as the same.
AGREEING = 2.0


def way_label(way: str, hyperbolic: bool) -> str:
    return WAYS[way] if hyperbolic or way != "straight" else "Straight in the code"


def summary(survey: Results) -> list[str]:
    """Three tests of whether the model's own geometry is the generator's."""
    space, name = ("ball", "The ball") if survey["hyperbolic"] else ("tangent", "The Euclidean code")
    gains = {measure: Estimate(*survey["spaces"][space][measure]["gain"]) for measure in ("neighbour", "f_score")}
    lines = [
        f"{name} beats W+ on {what}: {verdict(gains[measure])}, {text(gains[measure])}."
        for measure, what in (("neighbour", "nearest-neighbour accuracy"), ("f_score", "clustering"))
    ]
    if survey["hyperbolic"]:
        ratio, low, high = survey["paths"]["poincare"]["all"]
        lines.append(
            f"Poincaré geodesics decode shorter than straight lines: "
            f"{verdict(Estimate(1 - ratio, 1 - high, 1 - low))}, "
            f"at {text(Estimate(ratio, low, high))} times their length."
        )
    across = [row["across"] for row in survey["steps"]]
    spread = max(across) / max(min(across), 1e-30)
    null = [linear_step(row["radius"], survey["hyperbolic"]) for row in survey["steps"]]
    return [
        *lines,
        f"A step changes the image alike at every radius, within a factor of {AGREEING:g}: "
        f"{'holds' if spread <= AGREEING else 'fails'}, as it varies by a factor of {spread:.3g}, "
        f"where a decoder that had learned nothing of the geometry, a linear one, gives {max(null) / min(null):.3g}.",
    ]


def spaces_table(surveys: Mapping[str, Results]) -> Table:
    """A Euclidean model adds one row: W+ and the images are shared."""
    rows: dict[str, Mapping[str, Any]] = {}
    for survey in surveys.values():
        for space, measures in survey["spaces"].items():
            rows[SPACES[space] if survey["hyperbolic"] or space != "tangent" else "The Euclidean code"] = measures
    table: list[dict[str, Cell]] = []
    for space, measures in sorted(rows.items(), key=lambda row: row[0] == SPACES["images"]):
        row: dict[str, Cell] = {"Space": space}
        for name, heading in MEASURES.items():
            row[heading] = Estimate(*measures[name]["estimate"])
            if name != "correlation":
                row[f"{heading[:-2]}: null"] = Estimate(measures[name]["null"])
        table.append(row)
    return Table(table)


def paths_table(surveys: Mapping[str, Results]) -> Table:
    return Table(
        [
            {
                "Model": label,
                "Path": way_label(way, survey["hyperbolic"]),
                "Mean length": Estimate(lengths["length"]),
                "Within a class": Estimate(*lengths["within"]),
                "Between classes": Estimate(*lengths["between"]),
                "Converged": f"{lengths['converged']} of {survey['pairs']}" if way == "optimised" else "",
            }
            for label, survey in surveys.items()
            for way, lengths in survey["paths"].items()
        ]
    )


def sections(surveys: Mapping[str, Results], pictures: Mapping[str, bytes]) -> list[Section]:
    """The page's sections. The surveys and the pictures are keyed by the model's label."""
    from hae.methods.geodesic.survey.plots import radii_plot, steps_plot  # matplotlib is slow to load.

    first = next(iter(surveys.values()))
    balls = [survey["radii"] for survey in surveys.values() if survey["hyperbolic"]]
    return [
        Section(
            "Do the classes lie apart?",
            "On the same {images} images of {classes} unseen classes. c is 1 minus the correlation with the distance "
            "between the images, in {measured_in}; unrelated distances give 1. Nulls shuffle the labels. Intervals "
            "leave out a class at a time. ".format(**first)
            + "Where all codes have one radius, the ball has the same neighbours as its log0, and only compresses the "
            "margin: compare nearest neighbours, and not margins.",
            spaces_table(surveys),
            radii_plot(balls[0]) if balls else None,
        ),
        Section(
            "Which path is shortest?",
            "Decoded lengths in {measured_in}, between {pairs} pairs of codes. The middle columns give each as a "
            "multiple of the straight line's. If the generator agreed with the ball, the Poincaré geodesic would be as "
            "short as the optimised path. HAE's own edits follow the path that is pushed out.".format(**first),
            paths_table(surveys),
            sheets=pictures,
        ),
        Section(
            "How far does a step move the image?",
            "If the generator agreed with the model's distance, all the lines would be level, and at one height. The "
            "dotted line is the null: the fall that the ball's own stretching gives any linear decoder of log0.",
            plot=steps_plot(surveys),
        ),
    ]
