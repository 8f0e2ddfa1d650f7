"""Our FID and LPIPS beside the paper's Table 1, from metrics.json: for the report, and for the console."""

from typing import Any

from hae.figures.sections import Cell, Section, Table, text
from hae.intervals import Estimate
from hae.methods import METHODS, PAPERS_METHOD
from hae.metrics.protocol import FIELD_NAMES
from hae.metrics.published import CAVEAT, DATA_SETS, FIELD_OUTPUTS, published_rows, size_cells
from pipeline.outputs import UNREFINED
from pipeline.pages.comparison import labels_in

FID = "FID ↓"
LPIPS = "LPIPS ↑"


def _our_labels(metrics: dict[str, Any]) -> dict[str, str]:
    """The outputs that get a row, with the paper's own method first."""
    scores = metrics["unseen"]["scores"]
    labels = {}
    if UNREFINED in scores:
        labels[UNREFINED] = "HAE (this run)"
        labels[PAPERS_METHOD] = "HAE, refined (this run)"
    elif PAPERS_METHOD in scores:
        labels[PAPERS_METHOD] = "HAE (this run)"
    labels |= {name: f"{name} (this run)" for name in scores if name in METHODS and name not in labels}
    return labels | {"crop_flip": f"{labels_in(metrics)['crop_flip']} (this run)"}


def table1_section(metrics: dict[str, Any]) -> Section | None:
    """None unless `metrics.table1` names a data set."""
    name = metrics["config"]["metrics"].get("table1")
    if name is None:
        return None
    unseen = metrics["unseen"]
    classes = unseen["classes"]
    sizes = size_cells(unseen["references"] / classes, unseen["real_images"] / classes, metrics["size"])
    rows: list[dict[str, Cell]] = []
    for source, label in _our_labels(metrics).items():
        scores = unseen["scores"][source]
        figures = {
            column: Estimate(scores[score], *scores["intervals"][score])
            for column, score in ((FID, FIELD_NAMES["frechet"]), (LPIPS, FIELD_NAMES["diversity"]))
        }
        rows.append({"Method": label, "Shots": "1", **sizes, **figures})
    data_set = DATA_SETS[name]
    caption = (
        f"This run has {classes} unseen classes, and the paper {data_set.unseen}, which it does not name. There are "
        f"{FIELD_OUTPUTS} outputs of each class, and {unseen['real_images']} real images in all. {CAVEAT}"
    )
    return Section(f"Table 1: {data_set.title}", caption, Table([*rows, *published_rows(name, FID, LPIPS)], [0]))


def as_text(section: Section) -> str:
    """A section's title, its table in aligned columns, and its caption."""
    table = section.table
    assert table is not None
    rows = [table.header, *([text(row[column]) for column in table.columns] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([section.title, *lines, section.text])
