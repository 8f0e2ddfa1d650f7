"""Which real images test a classifier: the data's own test split, or folds. No family lies on both sides."""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch

from hae.augmentation.families import find_families
from hae.augmentation.originals import Originals
from hae.data.audit import read_thumbnail
from hae.errors import HaeError, require
from hae.iterables import grouped
from hae.seeding import derive_seed, stream

FOLDS = 5
LEAST_TESTED = 10
MOST_TESTED_OF_A_CLASS = 100


@dataclass(frozen=True)
class Split:
    """The test images' names, and the sources that nothing may then be learnt from."""

    tests: list[str]
    left_out: set[str]


@dataclass(frozen=True)
class TestPlan:
    """`labels` has each test image's class. `copies` counts the images that are not tested, as they repeat others."""

    splits: list[Split]
    labels: dict[str, str]
    copies: int

    @property
    def in_folds(self) -> bool:
        return len(self.splits) > 1

    def without(self, names: Collection[str]) -> "TestPlan":
        splits = [Split([name for name in split.tests if name not in names], split.left_out) for split in self.splits]
        labels = {name: label for name, label in self.labels.items() if name not in names}
        return TestPlan(splits, labels, self.copies)


def _one_of_each_family(names: Sequence[str], families: Mapping[str, int]) -> list[str]:
    """The shortest name stands for its family, as an original's is shorter than its outputs'."""
    members = grouped((families[name], name) for name in names)
    return [min(group, key=len) for group in members.values()]


def _training_labels(originals: Originals) -> dict[str, str]:
    return {name: label for label, names in originals.classes.items() for name in names}


def _own_split(originals: Originals, seed: int) -> TestPlan:
    """The data's readable test images in known classes, but for relatives of training images."""
    listing = originals.listing
    thumbnails = dict(originals.thumbnails)
    labels = {}
    for label, names in grouped((record.label or "", record.name) for record in originals.tests).items():
        order = torch.randperm(len(names), generator=stream(seed, "tests", label))
        for name in (sorted(names)[place] for place in order[:MOST_TESTED_OF_A_CLASS]):
            with suppress(HaeError):  # Copying reports it.
                thumbnails[name] = listing.read(name, partial(read_thumbnail, listing.config.range))[0]
                labels[name] = label
    training = _training_labels(originals)
    families = find_families(training | labels, thumbnails, list(labels))
    trained = {families[name] for name in training}
    tests = [name for name in _one_of_each_family(list(labels), families) if families[name] not in trained]
    return TestPlan([Split(tests, set())], {name: labels[name] for name in tests}, len(labels) - len(tests))


def _folds(originals: Originals, seed: int) -> TestPlan:
    """An image is not tested if that would leave a class nothing to learn from."""
    rng = random.Random(derive_seed(seed, "folds"))
    labels = _training_labels(originals)
    candidates = []
    for names in originals.classes.values():
        candidates += rng.sample(names, min(len(names), MOST_TESTED_OF_A_CLASS))
    families = find_families(labels, originals.thumbnails, candidates)
    members = grouped((family, name) for name, family in families.items())
    distinct = _one_of_each_family(candidates, families)

    splits = [Split([], set()) for _ in range(FOLDS)]
    remaining = [Counter(labels.values()) for _ in range(FOLDS)]
    tested: dict[str, str] = {}
    for name in distinct:
        fold = len(tested) % FOLDS
        family = members[families[name]]
        taken = Counter(labels[member] for member in family)
        if all(remaining[fold][label] > count for label, count in taken.items()):
            remaining[fold] -= taken
            splits[fold].tests.append(name)
            splits[fold].left_out.update(family)
            tested[name] = labels[name]
    return TestPlan(splits, tested, len(candidates) - len(distinct))


def plan_tests(originals: Originals, seed: int) -> TestPlan:
    """The data's own test split if it has different images of two classes, and else folds."""
    split = _own_split(originals, seed)
    if len(set(split.labels.values())) > 1:
        return split
    folds = _folds(originals, seed)
    require(
        len(originals.classes) > 1 and len(folds.labels) >= LEAST_TESTED,
        f"--compare needs two classes, and {LEAST_TESTED} real images in classes that have two or more different ones",
    )
    return TestPlan(folds.splits, folds.labels, folds.copies + split.copies)
