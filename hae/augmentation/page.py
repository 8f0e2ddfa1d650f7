"""The page and the numbers of `hae augment --compare`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime

from hae.augmentation.arms import NEW_IMAGES, NOTHING, TRIVIAL
from hae.augmentation.manifest import Entry
from hae.augmentation.naming import NUMBERS, PAGE
from hae.augmentation.recall import Comparison
from hae.augmentation.training import WrittenImages
from hae.data.images import png
from hae.figures.pages import SECTIONS, render, with_subtitle
from hae.figures.sections import Cell, Section, Table
from hae.figures.sheets import sheet
from hae.intervals import Estimate
from hae.writing import write_whole

CLASSES_SHOWN = 12
OUTPUTS_SHOWN = 7
CELL = 112

Scores = dict[str, Estimate]


def _scores(comparison: Comparison, labels: Sequence[str]) -> Scores:
    return {arm: comparison.recall(arm, labels) for arm in comparison.arms} | {
        "Gain over TrivialAugmentWide": comparison.gain(NEW_IMAGES, TRIVIAL, labels),
        "Gain over nothing added": comparison.gain(NEW_IMAGES, NOTHING, labels),
    }


def _arms_table(comparison: Comparison, means: Mapping[str, Scores]) -> Table:
    rows = []
    for arm in comparison.arms:
        row: dict[str, Cell] = {"Arm": arm}
        row.update((group, scores[arm]) for group, scores in means.items())
        if arm != TRIVIAL:
            row["Rare gain over TrivialAugmentWide"] = comparison.gain(arm, TRIVIAL, comparison.rare)
        rows.append(row)
    return Table(rows, [comparison.arms.index(comparison.best_arm)])


def _classes_table(comparison: Comparison, classes: Mapping[str, Scores]) -> Table:
    rows = [
        {"Class": label, "Test images": str(comparison.counts[label])} | {arm: scores[arm] for arm in comparison.arms}
        for label, scores in classes.items()
    ]
    return Table(rows)


def _samples(images: WrittenImages, entries: Sequence[Entry], labels: Sequence[str]) -> bytes:
    """Each class's first reference that has outputs, and its first outputs."""
    small = replace(images, side=CELL, fit="pad")
    rows = []
    for label in labels:
        source = next(entry.source for entry in entries if entry.label == label and entry.kind == "generated")
        real, *generated = (entry for entry in entries if entry.source == source)
        rows.append([small.pixels([real]), small.pixels(generated[:OUTPUTS_SHOWN])])
    return png(sheet(rows, labels, ["Reference", "New images"]))


def write_page(
    comparison: Comparison, images: WrittenImages, entries: Sequence[Entry], verdict: str, notes: list[str]
) -> None:
    groups = {"All rare classes": comparison.rare, "All classes": list(comparison.counts)}
    means = {name: _scores(comparison, labels) for name, labels in groups.items()}
    classes = {label: _scores(comparison, [label]) for label in comparison.rare}
    sections = [
        Section("Mean recall", "In percent, with every class weighing alike.", _arms_table(comparison, means)),
        Section("Each rare class", table=_classes_table(comparison, classes)),
        Section("Samples", sheets={"": _samples(images, entries, comparison.rare[:CLASSES_SHOWN])}),
    ]
    page = render(SECTIONS, title=verdict, summary=notes, sections=sections, settings=None)
    page = with_subtitle(page, images.folder.resolve().name, datetime.now())
    write_whole(images.folder / PAGE, page.encode(errors="replace"))
    numbers = {"verdict": verdict, "best": comparison.best_arm, "notes": notes, "means": means, "rare_classes": classes}
    write_whole(images.folder / NUMBERS, json.dumps(numbers, indent=1, default=asdict).encode())
