"""`hae augment --check`: do the generated images help a classifier of the user's own classes?

The real images are dealt into folds. Each fold tests two classifiers that learnt from the other folds, one
of them also from the images that were generated from those. Both draw every class equally often and see
random crops, so that repeating a rare class, which costs nothing, is not taken for a gain.
"""

import argparse
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from hae.augmentation.filling import Entry, Filling, Form
from hae.augmentation.splits import deal
from hae.augmentation.training import Files, FineTuning
from hae.compute import Compute
from hae.errors import require_at_least
from hae.metrics.baselines import crop_flip
from hae.metrics.classifier import ClassifyConfig
from hae.metrics.intervals import Estimate, mean_of
from hae.networks.pretrained import download, resnet18
from hae.progress import progress
from hae.seeding import derive_seed

SMALLEST_INPUT, LARGEST_INPUT = 64, 128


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

    def __str__(self) -> str:
        gain = self.gain
        return (
            f"{self.without:.1%} without the new images, {self.with_generated:.1%} with them. The difference is "
            f"{gain.value:+.1%} (95% interval {gain.low:+.1%} to {gain.high:+.1%}).\n{self.verdict}"
        )

    @property
    def verdict(self) -> str:
        if self.gain.low is not None and self.gain.low > 0:
            return "The new images helped."
        if self.gain.high is not None and self.gain.high < 0:
            return "The new images made the classifier worse."
        return "The new images made no clear difference."


def _crop(pixels: Tensor, seed: int) -> Tensor:
    return crop_flip(pixels, 1, False, seed)[:, 0]


def fold_scores(
    tuning: FineTuning, entries: Sequence[Entry], folds: Sequence[dict[str, float]], seed: int
) -> Iterator[tuple[float, float]]:
    """Each fold's score without the generated images, and with them."""
    for number, tested in enumerate(folds):
        allowed = [entry for entry in entries if entry.source not in tested]
        tests = [entry for entry in entries if entry.kind == "real" and entry.source in tested]
        weights = torch.tensor([tested[entry.source] for entry in tests], dtype=torch.float64)
        without, with_generated = (
            float(weights[tuning.hits(each, tests, _crop, derive_seed(seed, "check", number))].sum())
            for each in ([entry for entry in allowed if entry.kind == "real"], allowed)
        )
        yield without, with_generated


class Check:
    def __init__(self, options: argparse.Namespace, filling: Filling, guides: Collection[str]) -> None:
        require_at_least(1, **{"--check-steps": options.check_steps})
        self.options, self.filling, self.folds = options, filling, deal(filling.testable(guides), options.seed)
        self.trunk = resnet18(getattr(options, "weights.resnet18") or download("resnet18"))

    def run(self, root: Path, form: Form) -> list[str]:
        options, filling, folds = self.options, self.filling, self.folds
        side = form.side if form.size == "resolution" else min(form.side, LARGEST_INPUT)
        config = ClassifyConfig(size=max(side, SMALLEST_INPUT), steps=options.check_steps)
        files = Files(root, list(filling.classes), side, levels=filling.levels)
        scores = fold_scores(
            FineTuning(files, self.trunk, config, Compute.choose(options.device)), filling.entries, folds, options.seed
        )
        benefit = Benefit.of(progress(scores, "checking", len(folds)))
        held = f"on {sum(map(len, folds))} real images held out in {len(folds)} folds"
        return f"Mean accuracy of the classes, {held}: {benefit}".splitlines()
