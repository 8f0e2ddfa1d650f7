"""Classifiers that learn from an augmented data set's files. Each draws every class equally often."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from hae.augmentation.filling import Entry
from hae.compute import Compute
from hae.data.depth import Range
from hae.data.images import Fit, fit_image, read_whole, to_pixels
from hae.iterables import batched, grouped
from hae.metrics.classifier import Classifier, ClassifyConfig
from hae.seeding import derive_seed, seeded

# From squares [N, 3, H, W] and a seed, to others.
Augment = Callable[[Tensor, int], Tensor]


def by_label(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    return grouped((entry.label, entry) for entry in entries)


@dataclass(frozen=True)
class Files:
    """The written images, read as squares. `labels` lists the classes."""

    folder: Path
    labels: list[str]
    side: int
    fit: Fit = "crop"
    levels: Range | None = None

    def pixels(self, entries: Sequence[Entry]) -> Tensor:
        return to_pixels(fit_image(read_whole(self.folder / e.file, self.levels), self.side, self.fit) for e in entries)

    def numbers(self, entries: Sequence[Entry]) -> Tensor:
        places = {label: place for place, label in enumerate(self.labels)}
        return torch.tensor([places[entry.label] for entry in entries])


@dataclass(frozen=True)
class FineTuning:
    """`prepare` makes the trunk's input from uint8 squares, if that is not ImageNet's."""

    files: Files
    trunk: nn.Module
    config: ClassifyConfig
    compute: Compute
    prepare: Callable[[Tensor], Tensor] | None = None

    def hits(self, entries: Sequence[Entry], tests: Sequence[Entry], augment: Augment, seed: int) -> Tensor:
        """For each test image, whether a classifier that has learnt from the entries is right."""
        classes, draw, files, config = list(by_label(entries).values()), random.Random(seed), self.files, self.config
        with seeded(seed):
            classifier = Classifier(self.trunk, len(files.labels), config.steps, config, self.compute, self.prepare)
            for step in range(config.steps):
                drawn = [each[int(draw.random() * len(each))] for each in draw.choices(classes, k=config.batch)]
                classifier.learn(augment(files.pixels(drawn), derive_seed(seed, step)), files.numbers(drawn))
        guesses = [classifier.guesses(files.pixels(part)) for part in batched(tests, config.batch)]
        return torch.cat(guesses) == files.numbers(tests)
