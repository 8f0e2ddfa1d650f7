"""`hae augment --check`: do the generated images help a classifier of the user's own classes?

The real images are dealt into folds. Each fold tests two classifiers that learnt from the other folds, one
of them also from the images that were generated from those. Both draw every class equally often and see
random crops, so that repeating a rare class, which costs nothing, is not taken for a gain.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor, nn

from hae.augmentation.filling import Entry
from hae.compute import Compute
from hae.data.images import read_image, to_pixels
from hae.errors import require
from hae.metrics.baselines import crop_flip
from hae.metrics.classifier import Classifier, ClassifyConfig
from hae.metrics.intervals import Estimate, mean_of
from hae.seeding import derive_seed, seeded

FOLDS, LEAST_TESTED, MOST_TESTED_OF_A_CLASS, SMALLEST_INPUT = 5, 10, 100, 64


@dataclass(frozen=True)
class Benefit:
    """Accuracies are means over the classes. The gain's interval is over the folds."""

    without: float
    with_generated: float
    gain: Estimate

    @classmethod
    def of(cls, folds: Iterable[tuple[float, float]]) -> "Benefit":
        without, with_generated = zip(*folds, strict=True)
        gains = [after - before for before, after in zip(without, with_generated, strict=True)]
        return cls(fmean(without), fmean(with_generated), mean_of(gains))

    @property
    def verdict(self) -> str:
        if self.gain.low is not None and self.gain.low > 0:
            return "The new images helped."
        if self.gain.high is not None and self.gain.high < 0:
            return "The new images made the classifier worse."
        return "The new images made no clear difference."


def deal(classes: dict[str, list[str]], seed: int) -> list[dict[str, float]]:
    """Each fold's test images, with weights that make the folds' mean score the mean accuracy of the classes.

    A class of one image is never tested, as nothing of it would be left to learn from.
    """
    draw = random.Random(derive_seed(seed, "folds"))
    tested = [draw.sample(names, min(len(names), MOST_TESTED_OF_A_CLASS)) for names in classes.values() if names[1:]]
    require(
        len(classes) > 1 and sum(map(len, tested)) >= LEAST_TESTED,
        f"--check needs two classes, and {LEAST_TESTED} real images in classes that have two or more",
    )
    weighted = [(name, FOLDS / len(names) / len(tested)) for names in tested for name in names]
    return [dict(weighted[first::FOLDS]) for first in range(FOLDS)]


class Check:
    """Trains on the files that were written, read as squares of `size` px."""

    def __init__(self, folder: Path, entries: Sequence[Entry], size: int, trunk: nn.Module, compute: Compute) -> None:
        self.folder, self.entries, self.size, self.trunk, self.compute = folder, entries, size, trunk, compute
        self.labels = {label: place for place, label in enumerate(dict.fromkeys(entry.label for entry in entries))}
        self.config = ClassifyConfig(size=max(size, SMALLEST_INPUT))

    def scores(self, folds: Sequence[dict[str, float]], steps: int, seed: int) -> Iterator[tuple[float, float]]:
        """Each fold's score without the generated images, and with them."""
        for number, tested in enumerate(folds):
            allowed = [entry for entry in self.entries if entry.source not in tested]
            real, start = [entry for entry in allowed if entry.kind == "real"], derive_seed(seed, "check", number)
            yield (
                self._score(self._train(real, steps, start), tested),
                self._score(self._train(allowed, steps, start), tested),
            )

    def _read(self, entries: Sequence[Entry]) -> tuple[Tensor, Tensor]:
        pixels = to_pixels(read_image(self.folder / entry.file, self.size) for entry in entries)
        return pixels, torch.tensor([self.labels[entry.label] for entry in entries])

    def _train(self, entries: Sequence[Entry], steps: int, seed: int) -> Classifier:
        classes, draw = defaultdict(list), random.Random(seed)
        for entry in entries:
            classes[entry.label].append(entry)
        with seeded(seed):
            classifier = Classifier(self.trunk, len(self.labels), steps, self.config, self.compute)
        for step in range(steps):
            drawn = draw.choices(list(classes.values()), k=self.config.batch)
            pixels, labels = self._read([members[int(draw.random() * len(members))] for members in drawn])
            classifier.learn(crop_flip(pixels, 1, False, derive_seed(seed, step))[:, 0], labels)
        return classifier

    def _score(self, classifier: Classifier, tested: dict[str, float]) -> float:
        entries, score = [entry for entry in self.entries if entry.kind == "real" and entry.source in tested], 0.0
        for first in range(0, len(entries), self.config.batch):
            part = entries[first : first + self.config.batch]
            pixels, labels = self._read(part)
            right = (classifier.guesses(pixels) == labels).tolist()
            score += sum(tested[entry.source] * hit for entry, hit in zip(part, right, strict=True))
        return score
