"""Which real images test a classifier: the data's own test split, or folds."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from hae.augmentation.filling import Entry
from hae.augmentation.training import by_label
from hae.errors import require
from hae.seeding import derive_seed, stream

FOLDS, LEAST_TESTED, MOST_TESTED_OF_A_CLASS = 5, 10, 100


def deal(classes: dict[str, list[str]], seed: int, flag: str = "--check") -> list[dict[str, float]]:
    """Each fold's test images, with weights that make the folds' mean score the mean accuracy of the classes.

    A class of one image is never tested, as nothing of it would be left to learn from.
    """
    draw = random.Random(derive_seed(seed, "folds"))
    tested = [draw.sample(names, min(len(names), MOST_TESTED_OF_A_CLASS)) for names in classes.values() if names[1:]]
    require(
        len(classes) > 1 and sum(map(len, tested)) >= LEAST_TESTED,
        f"{flag} needs two classes, and {LEAST_TESTED} real images in classes that have two or more",
    )
    weighted = [(name, FOLDS / len(names) / len(tested)) for names in tested for name in names]
    return [dict(weighted[first::FOLDS]) for first in range(FOLDS)]


@dataclass(frozen=True)
class Split:
    """The test images, and the sources that nothing may then be learnt from."""

    tests: list[Entry]
    left_out: set[str]


def own_split(tests: Sequence[Entry], labels: Sequence[str], seed: int) -> list[Split]:
    """Of the data's test images in known classes."""
    classes, chosen = by_label(entry for entry in tests if entry.label in labels), []
    for label, own in classes.items():
        order = torch.randperm(len(own), generator=stream(seed, "tests", label))
        chosen += [own[place] for place in order[:MOST_TESTED_OF_A_CLASS]]
    return [Split(chosen, set())]


def fold_splits(entries: Sequence[Entry], folds: Sequence[dict[str, float]]) -> list[Split]:
    return [Split([e for e in entries if e.kind == "real" and e.source in fold], set(fold)) for fold in folds]
