"""The page and the numbers of `hae augment --compare`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from hae.augmentation.arms import ARMS, NOTHING, TRIVIAL
from hae.augmentation.filling import Entry
from hae.augmentation.recall import Comparison
from hae.augmentation.training import Files
from hae.data.images import png
from hae.figures.pages import SECTIONS, render
from hae.figures.sections import Section, Table
from hae.figures.sheets import sheet
from hae.metrics.intervals import Estimate
from hae.writing import write_whole

PAGE, NUMBERS = "comparison.html", "comparison.json"
CLASSES_SHOWN, OUTPUTS_SHOWN, CELL = 12, 7, 112


def _row(comparison: Comparison, labels: Sequence[str]) -> dict[str, Estimate]:
    return {arm: comparison.recall(arm, labels) for arm in ARMS} | {
        "Gain over TrivialAugmentWide": comparison.gain(TRIVIAL, labels),
        "Gain over nothing added": comparison.gain(NOTHING, labels),
    }


def _samples(files: Files, entries: Sequence[Entry], labels: Sequence[str]) -> bytes:
    """Each class's first reference that has outputs, and its first outputs."""
    small, rows = Files(files.folder, files.labels, CELL, "pad", files.levels), []
    for label in labels:
        source = next(each.source for each in entries if each.label == label and each.kind == "generated")
        real, *made = (each for each in entries if each.source == source)
        rows.append([small.pixels([real]), small.pixels(made[:OUTPUTS_SHOWN])])
    return png(sheet(rows, labels, ["Reference", "New images"]))


def write_page(comparison: Comparison, files: Files, entries: Sequence[Entry], notes: list[str]) -> None:
    groups = {"All rare classes": comparison.rare, "All classes": list(comparison.counts)}
    means = {name: _row(comparison, labels) for name, labels in groups.items()}
    classes = {name: _row(comparison, [name]) for name in comparison.rare}

    def table(rows: dict[str, dict[str, Estimate]], counts: dict[str, int]) -> Table:
        return Table([{"Class": name, "Test images": str(counts[name]), **row} for name, row in rows.items()])

    totals = {name: sum(map(comparison.counts.__getitem__, labels)) for name, labels in groups.items()}
    sections = [
        Section("Mean recall", "In percent, with every class weighing alike.", table(means, totals)),
        Section("Each rare class", table=table(classes, comparison.counts)),
        Section("Samples", sheets={"": _samples(files, entries, comparison.rare[:CLASSES_SHOWN])}),
    ]
    page = render(SECTIONS, title=comparison.verdict, summary=notes, sections=sections, settings=None)
    write_whole(files.folder / PAGE, page.encode(errors="replace"))
    numbers: dict[str, Any] = {"verdict": comparison.verdict, "notes": notes, "means": means, "rare_classes": classes}
    write_whole(files.folder / NUMBERS, json.dumps(numbers, indent=1, default=asdict).encode())
