"""The ways of training that `hae augment --compare` tries, as a linear probe or by fine-tuning.

All draw the same number of samples from each class. Each repeat draws the generated images anew, with replacement.
"""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.augmentation.manifest import Entry, by_label, sampling_weights
from hae.augmentation.training import FineTuning, WrittenImages
from hae.compute import Compute
from hae.iterables import batched
from hae.metrics.baselines import crop_flip
from hae.metrics.one_shot import STRENGTH
from hae.metrics.probe import LinearProbe
from hae.networks.backbones import Backbone
from hae.progress import progress
from hae.seeding import derive_seed, seeded
from hae.transform.random_edit import RandomEdit

NOTHING = "Nothing added"
TRIVIAL = "TrivialAugmentWide"
NEW_IMAGES = "TrivialAugmentWide with the new images"
WEIGHTED = "TrivialAugmentWide with the new images and their weights"
TRANSFORM = "TrivialAugmentWide after the transform"
ARMS = (NOTHING, TRIVIAL, NEW_IMAGES, WEIGHTED, TRANSFORM)

# The probe's training samples: in all, and the fewest and most of one class.
SAMPLES, FEWEST, MOST = 1600, 24, 200
BATCH = 32


@dataclass(frozen=True)
class Augmentations:
    """Both take squares [N, 3, H, W]. `transform` edits every image that it is given."""

    mirror: bool
    transform: RandomEdit

    def trivial(self, pixels: Tensor, seed: int) -> Tensor:
        return crop_flip(pixels, 1, self.mirror, seed, trivial=True)[:, 0]

    def edited(self, pixels: Tensor, seed: int) -> Tensor:
        with seeded(seed, "transform"):
            return self.transform(pixels)


@dataclass(frozen=True)
class Sample:
    """An image under the augmentation of that `number`, of which 0 is none. If `edited`, the transform comes first."""

    entry: Entry
    number: int = 0
    edited: bool = False


def _cycled(entries: list[Entry], count: int, rng: random.Random) -> list[Entry]:
    """`count` entries, among which each stands about equally often."""
    rounds = math.ceil(count / max(len(entries), 1))
    return (rng.sample(entries, len(entries)) * rounds)[:count]


def _of_kind(entries: Sequence[Entry], kind: str) -> list[Entry]:
    return [entry for entry in entries if entry.kind == kind]


def _chances(arm: str, entries: Iterable[Entry], weights: Mapping[Entry, float]) -> list[float] | None:
    """Of generated images, for `random.choices`. None draws them equally often."""
    chances = [weights[entry] for entry in entries]
    return chances if arm == WEIGHTED and any(chances) else None


class Probing:
    """A linear probe. Features are computed once, for a pool of samples of each class and kind."""

    repeats = 8

    def __init__(
        self,
        images: WrittenImages,
        entries: Sequence[Entry],
        tests: Sequence[Entry],
        backbone: Backbone,
        compute: Compute,
        augmentations: Augmentations,
        seed: int,
    ) -> None:
        self.arms = ARMS
        self.images = images
        self.augmentations = augmentations
        self.seed = seed
        self.classes = by_label(entries)
        self.weights = dict(zip(entries, sampling_weights(entries), strict=True))
        self.count = min(max(SAMPLES // len(self.classes), FEWEST), MOST)
        rng = random.Random(seed)
        self.pools = {label: self._pools(members, rng) for label, members in self.classes.items()}

        wanted = {sample for pools in self.pools.values() for pool in pools.values() for sample in pool}
        wanted.update(map(Sample, tests))
        samples = sorted(wanted, key=lambda sample: (sample.entry.file, sample.number, sample.edited))
        self.rows = {sample: row for row, sample in enumerate(samples)}
        compute.place(backbone.network)
        features = []
        for batch in batched(progress(self._pixels(samples), "reading features", len(samples)), BATCH):
            with torch.no_grad(), compute.autocast():
                features.append(backbone.network(backbone.prepare(torch.cat(batch).to(compute.device))).float().cpu())
        self.features = F.normalize(torch.cat(features))

    def _pools(self, members: list[Entry], rng: random.Random) -> dict[str, list[Sample]]:
        generated = _of_kind(members, "generated")
        real = _cycled(_of_kind(members, "real"), self.count, rng)
        generated = _cycled(generated, self.count * len(generated) // len(members), rng)
        edited = real[: self.count // 2] if TRANSFORM in self.arms else []
        return {
            "plain": [Sample(entry) for entry in real],
            "real": [Sample(entry, number) for number, entry in enumerate(real, 1)],
            "generated": [Sample(entry, number) for number, entry in enumerate(generated, 1)],
            "edited": [Sample(entry, number, True) for number, entry in enumerate(edited, self.count + 1)],
        }

    def _pixels(self, samples: Sequence[Sample]) -> Iterator[Tensor]:
        for entry, group in groupby(samples, lambda sample: sample.entry):
            plain = self.images.pixels([entry])
            for sample in group:
                seed = derive_seed(self.seed, entry.file, sample.number)
                pixels = self.augmentations.edited(plain, seed) if sample.edited else plain
                yield self.augmentations.trivial(pixels, seed) if sample.number else pixels

    def training_samples(self, label: str, arm: str, left_out: set[str], repeat: int) -> list[Sample]:
        """The augmented arms share their real samples, and differ only in those that replace some."""
        rng = random.Random(derive_seed(self.seed, label, repeat))
        pools = {
            kind: [sample for sample in pool if sample.entry.source not in left_out]
            for kind, pool in self.pools[label].items()
        }
        if arm == NOTHING or not pools["real"]:
            return (pools["plain"] * self.count)[: self.count]
        samples = rng.choices(pools["real"], k=self.count)
        replacements = pools["edited" if arm == TRANSFORM else "generated"]
        if arm != TRIVIAL and replacements:
            members = self.classes[label]
            share = len(_of_kind(members, "generated")) / len(members) if arm == NEW_IMAGES else 0.5
            replaced = round(self.count * share)
            chances = _chances(arm, (sample.entry for sample in replacements), self.weights)
            samples[:replaced] = rng.choices(replacements, chances, k=replaced)
        return samples

    def hits(self, arm: str, left_out: set[str], tests: Sequence[Entry], repeat: int) -> Tensor:
        samples = [sample for label in self.classes for sample in self.training_samples(label, arm, left_out, repeat)]
        features = self.features[[self.rows[sample] for sample in samples]]
        probe = LinearProbe(features, self.images.numbers([sample.entry for sample in samples]), STRENGTH)
        guesses = probe.guesses(self.features[[self.rows[Sample(entry)] for entry in tests]])
        return guesses == self.images.numbers(tests)


@dataclass(frozen=True)
class Tuning:
    """Fine-tunes the whole network."""

    fine_tuning: FineTuning
    entries: Sequence[Entry]
    augmentations: Augmentations
    seed: int
    repeats: int = 3
    arms: Sequence[str] = ARMS

    def hits(self, arm: str, left_out: set[str], tests: Sequence[Entry], repeat: int) -> Tensor:
        seed = derive_seed(self.seed, repeat)
        rng = random.Random(seed)
        weights = dict(zip(self.entries, sampling_weights(self.entries), strict=True))
        chosen = []
        for members in by_label(entry for entry in self.entries if entry.source not in left_out).values():
            real = _of_kind(members, "real")
            generated = _of_kind(members, "generated") if arm in (NEW_IMAGES, WEIGHTED) else []
            count = len(generated)
            if arm == WEIGHTED and generated:
                count = max(count, len(real))
                real = _cycled(real, count, rng)
            chosen += real + rng.choices(generated, _chances(arm, generated, weights), k=count)

        def augment(pixels: Tensor, seed: int) -> Tensor:
            if arm == TRANSFORM:
                edited, plain = pixels.chunk(2)
                pixels = torch.cat([self.augmentations.edited(edited, seed), plain])
            return pixels if arm == NOTHING else self.augmentations.trivial(pixels, seed)

        return self.fine_tuning.hits(chosen, tests, augment, seed)


# `hits` says for each test image whether the arm is right. It learns nothing from the sources that are left out.
Learner = Probing | Tuning
