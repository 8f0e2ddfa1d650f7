"""The three ways of training that `hae augment --compare` tries, as a linear probe or by fine-tuning.

All draw the same number of samples from each class. Each repeat draws the generated images anew, with replacement.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.augmentation.filling import Entry
from hae.augmentation.training import Files, FineTuning, by_label
from hae.compute import Compute
from hae.iterables import batched
from hae.metrics.baselines import crop_flip
from hae.metrics.one_shot import STRENGTH
from hae.metrics.probe import LinearProbe
from hae.networks.backbones import Backbone
from hae.progress import progress
from hae.seeding import derive_seed

NOTHING, TRIVIAL, OURS = ARMS = ("Nothing added", "TrivialAugmentWide", "TrivialAugmentWide with the new images")
# The probe's training samples: in all, and the fewest and most of one class.
SAMPLES, FEWEST, MOST = 1600, 24, 200
BATCH = 32


def _trivial(mirror: bool, pixels: Tensor, seed: int) -> Tensor:
    return crop_flip(pixels, 1, mirror, seed, trivial=True)[:, 0]


def _cycled(entries: list[Entry], count: int, draw: random.Random) -> list[Entry]:
    """So many, in which each entry stands about equally often."""
    return (draw.sample(entries, len(entries)) * -(-count // max(len(entries), 1)))[:count]


class Probing:
    """Features are computed once, for a pool of augmented samples of each class's real and generated images."""

    repeats = 8

    def __init__(
        self,
        files: Files,
        entries: Sequence[Entry],
        tests: Sequence[Entry],
        backbone: Backbone,
        compute: Compute,
        mirror: bool,
        seed: int,
    ) -> None:
        self.files, self.seed, self.classes = files, seed, by_label(entries)
        self.count, draw = min(max(SAMPLES // len(self.classes), FEWEST), MOST), random.Random(seed)
        # A sample is an entry and the number of its augmentation, of which 0 is none.
        self.pools: dict[tuple[str, str], list[tuple[Entry, int]]] = {}
        for label, own in self.classes.items():
            real, made = ([entry for entry in own if entry.kind == kind] for kind in ("real", "generated"))
            real = _cycled(real, self.count, draw)
            self.pools[label, "plain"] = [(entry, 0) for entry in real]
            for kind, chosen in (
                ("real", real),
                ("generated", _cycled(made, self.count * len(made) // len(own), draw)),
            ):
                self.pools[label, kind] = [(entry, number) for number, entry in enumerate(chosen, 1)]
        wanted = {*(sample for pool in self.pools.values() for sample in pool), *((entry, 0) for entry in tests)}
        samples = sorted(wanted, key=lambda sample: (sample[0].file, sample[1]))
        self.places = {sample: place for place, sample in enumerate(samples)}

        def pixels() -> Iterable[Tensor]:
            for entry, own in groupby(samples, lambda sample: sample[0]):
                plain = files.pixels([entry])
                yield from (_trivial(mirror, plain, derive_seed(seed, entry.file, n)) if n else plain for _, n in own)

        compute.place(backbone.network)
        with torch.no_grad(), compute.autocast():
            parts = (
                torch.cat(part).to(compute.device)
                for part in batched(progress(pixels(), "reading features", len(samples)), BATCH)
            )
            self.features = F.normalize(torch.cat([backbone.network(backbone.prepare(x)).float().cpu() for x in parts]))

    def _drawn(self, label: str, arm: str, left_out: set[str], repeat: int) -> list[tuple[Entry, int]]:
        """A class with no generated images gets the same samples in both augmented arms."""
        draw = random.Random(derive_seed(self.seed, label, repeat))
        plain, real, made = (
            [sample for sample in self.pools[label, kind] if sample[0].source not in left_out]
            for kind in ("plain", "real", "generated")
        )
        if arm == NOTHING:
            return (plain * self.count)[: self.count]
        chosen, own = draw.choices(real, k=self.count), self.classes[label]
        if arm == OURS and made:
            added = round(self.count * sum(entry.kind == "generated" for entry in own) / len(own))
            chosen[:added] = draw.choices(made, k=added)
        return chosen

    def hits(self, arm: str, left_out: set[str], tests: Sequence[Entry], repeat: int) -> Tensor:
        samples = [sample for label in self.classes for sample in self._drawn(label, arm, left_out, repeat)]
        features = self.features[[self.places[each] for each in samples]]
        labels = self.files.numbers([entry for entry, _ in samples])
        guesses = LinearProbe(features, labels, STRENGTH).guesses(self.features[[self.places[e, 0] for e in tests]])
        return guesses == self.files.numbers(tests)


@dataclass(frozen=True)
class Tuning:
    tuning: FineTuning
    entries: Sequence[Entry]
    mirror: bool
    seed: int
    repeats: int = 3

    def hits(self, arm: str, left_out: set[str], tests: Sequence[Entry], repeat: int) -> Tensor:
        seed, allowed = derive_seed(self.seed, repeat), [each for each in self.entries if each.source not in left_out]
        chosen = [entry for entry in allowed if entry.kind == "real"]
        if arm == OURS:
            for made in by_label(entry for entry in allowed if entry.kind == "generated").values():
                chosen += random.Random(seed).choices(made, k=len(made))
        augment = (lambda pixels, _: pixels) if arm == NOTHING else partial(_trivial, self.mirror)
        return self.tuning.hits(chosen, tests, augment, seed)


# `hits` says for each test image whether the arm is right. It learns nothing from the sources that are left out.
Learner = Probing | Tuning
