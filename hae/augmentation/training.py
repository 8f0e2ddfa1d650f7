"""A classifier that learns from an augmented data set's files. It draws every class equally often."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from hae.augmentation.manifest import Entry, by_label
from hae.compute import Compute
from hae.data.images import fit_image, read_whole, to_pixels
from hae.data.source_config import Fit, Range
from hae.iterables import batched
from hae.metrics.classifier import Classifier, ClassifyConfig
from hae.networks.backbones import Backbone
from hae.seeding import derive_seed, seeded

# From squares [N, 3, H, W] and a seed, to others.
Augment = Callable[[Tensor, int], Tensor]


@dataclass(frozen=True)
class WrittenImages:
    """The images of the copy in `folder`, read as squares. `labels` lists the classes."""

    folder: Path
    labels: list[str]
    side: int
    fit: Fit
    levels: Range | None

    def pixels(self, entries: Sequence[Entry]) -> Tensor:
        images = (read_whole(self.folder / entry.file, self.levels) for entry in entries)
        return to_pixels(fit_image(image, self.side, self.fit) for image in images)

    def numbers(self, entries: Sequence[Entry]) -> Tensor:
        places = {label: place for place, label in enumerate(self.labels)}
        return torch.tensor([places[entry.label] for entry in entries])


@dataclass(frozen=True)
class FineTuning:
    images: WrittenImages
    backbone: Backbone
    config: ClassifyConfig
    compute: Compute

    def hits(self, entries: Sequence[Entry], tests: Sequence[Entry], augment: Augment, seed: int) -> Tensor:
        """For each test image, whether a classifier that has learnt from the entries is right."""
        classes = list(by_label(entries).values())
        rng = random.Random(seed)
        images = self.images
        config = self.config
        with seeded(seed):
            classifier = Classifier(
                self.backbone.network, len(images.labels), config.steps, config, self.compute, self.backbone.prepare
            )
            for step in range(config.steps):
                # Not `choice`, which takes more or fewer random numbers, so that the arms' classes would differ.
                batch = [rng.choices(members)[0] for members in rng.choices(classes, k=config.batch)]
                classifier.learn(augment(images.pixels(batch), derive_seed(seed, step)), images.numbers(batch))
        guesses = [classifier.guesses(images.pixels(part)) for part in batched(tests, config.batch)]
        return torch.cat(guesses) == images.numbers(tests)
