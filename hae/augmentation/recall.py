"""Each arm's recall in `hae augment --compare`, with intervals, and the verdict."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hae.augmentation.arms import ARMS, NOTHING, OURS, TRIVIAL, Learner
from hae.augmentation.splits import Split
from hae.augmentation.training import by_label
from hae.metrics.intervals import Estimate
from hae.progress import progress
from hae.seeding import stream

RESAMPLES, NORMAL_QUANTILE = 1000, 1.96


class Comparison:
    """The intervals are paired. They resample each class's test images, and the repeats, which differ in theirs."""

    def __init__(self, learner: Learner, splits: Sequence[Split], rare: Sequence[str]) -> None:
        self.tests = [entry for split in splits for entry in split.tests]
        self.counts = {label: len(own) for label, own in by_label(self.tests).items()}
        self.rare = [label for label in rare if label in self.counts]
        work = [(arm, repeat) for arm in ARMS for repeat in range(learner.repeats)]
        found = [
            torch.cat([learner.hits(arm, split.left_out, split.tests, repeat) for split in splits])
            for arm, repeat in progress(work, "comparing", len(work))
        ]
        hits, draw = torch.stack(found).unflatten(0, (len(ARMS), -1)).float(), stream("bootstrap")
        repeats = torch.randint(learner.repeats, (RESAMPLES,), generator=draw)
        # For each class, [arms, 1 + RESAMPLES]: its recall, and then that in each resample.
        self._recalls = {}
        for label, count in self.counts.items():
            own = hits[..., [entry.label == label for entry in self.tests]]
            # One fewer than there are, or few images would seem to vary less than they do.
            places = torch.randint(count, (RESAMPLES, max(count - 1, 1)), generator=draw)
            self._recalls[label] = torch.cat([own.mean((1, 2))[:, None], own[:, repeats[:, None], places].mean(2)], 1)

    def _estimate(self, values: Tensor, labels: Sequence[str]) -> Estimate:
        """In points. It reaches at least as far as one more test image could move it."""
        reach = max(NORMAL_QUANTILE * float(values[1:].std()), 1 / sum(self.counts[label] for label in labels))
        return Estimate(*(100 * (float(values[0]) + offset) for offset in (0, -reach, reach)))

    def _mean(self, arm: str, labels: Sequence[str]) -> Tensor:
        return torch.stack([self._recalls[label][ARMS.index(arm)] for label in labels]).mean(0)

    def recall(self, arm: str, labels: Sequence[str]) -> Estimate:
        return self._estimate(self._mean(arm, labels), labels).within(0, 100)

    def gain(self, baseline: str, labels: Sequence[str]) -> Estimate:
        return self._estimate(self._mean(OURS, labels) - self._mean(baseline, labels), labels).within(-100, 100)

    @property
    def best_baseline(self) -> str:
        return max((TRIVIAL, NOTHING), key=lambda arm: self.recall(arm, self.rare).value)

    @property
    def verdict(self) -> str:
        gain, overall = (self.gain(self.best_baseline, labels) for labels in (self.rare, list(self.counts)))
        said = "raised" if (gain.low or 0) > 0 else "lowered" if (gain.high or 0) < 0 else "did not clearly change"
        against = TRIVIAL if self.best_baseline == TRIVIAL else "adding nothing, which beat TrivialAugmentWide"
        return (
            f"The new images {said} the rare classes' recall: {gain.value:+.1f} points (95% interval {gain.low:+.1f} "
            f"to {gain.high:+.1f}) against {against}, and {overall.value:+.1f} over all classes."
        )
