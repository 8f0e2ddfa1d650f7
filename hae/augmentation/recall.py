"""Each arm's recall in `hae augment --compare`, with intervals, and the verdict."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from hae.augmentation.arms import NEW_IMAGES, NOTHING, TRIVIAL, Learner
from hae.augmentation.manifest import Entry, by_label
from hae.augmentation.splits import Split
from hae.intervals import Estimate
from hae.progress import progress
from hae.seeding import stream

RESAMPLES = 1000
NORMAL_QUANTILE = 1.96


def _in_points(gain: Estimate) -> str:
    return f"{gain.value:+.1f} points (95% interval {gain.low:+.1f} to {gain.high:+.1f})"


class Comparison:
    """The intervals are paired. They resample each class's test images, and the repeats, which differ in theirs."""

    def __init__(
        self, learner: Learner, splits: Sequence[Split], real: Mapping[str, Entry], rare: Sequence[str]
    ) -> None:
        """`real` has the entry of each name that the splits test."""
        self.arms = list(learner.arms)
        tested = [([real[name] for name in split.tests], split.left_out) for split in splits if split.tests]
        tests = [entry for entries, _ in tested for entry in entries]
        self.counts = {label: len(entries) for label, entries in by_label(tests).items()}
        self.rare = [label for label in rare if label in self.counts]
        runs = [(arm, repeat) for arm in self.arms for repeat in range(learner.repeats)]
        results = [
            torch.cat([learner.hits(arm, left_out, entries, repeat) for entries, left_out in tested])
            for arm, repeat in progress(runs, "comparing", len(runs))
        ]
        hits = torch.stack(results).unflatten(0, (len(self.arms), -1)).float()
        generator = stream("bootstrap")
        repeats = torch.randint(learner.repeats, (RESAMPLES,), generator=generator)
        # For each class, [arms, 1 + RESAMPLES]: its recall, and then that in each resample.
        self._recalls = {}
        for label, count in self.counts.items():
            class_hits = hits[..., [entry.label == label for entry in tests]]
            # One fewer than there are, or few images would seem to vary less than they do.
            places = torch.randint(count, (RESAMPLES, max(count - 1, 1)), generator=generator)
            resampled = class_hits[:, repeats[:, None], places].mean(2)
            self._recalls[label] = torch.cat([class_hits.mean((1, 2))[:, None], resampled], 1)

    def _estimate(self, values: Tensor, labels: Sequence[str]) -> Estimate:
        """In points. The interval reaches at least as far as one more test image could move the value."""
        reach = max(NORMAL_QUANTILE * float(values[1:].std()), 1 / sum(self.counts[label] for label in labels))
        return Estimate(*(100 * (float(values[0]) + offset) for offset in (0, -reach, reach)))

    def _mean(self, arm: str, labels: Sequence[str]) -> Tensor:
        return torch.stack([self._recalls[label][self.arms.index(arm)] for label in labels]).mean(0)

    def recall(self, arm: str, labels: Sequence[str]) -> Estimate:
        return self._estimate(self._mean(arm, labels), labels).within(0, 100)

    def gain(self, arm: str, baseline: str, labels: Sequence[str]) -> Estimate:
        return self._estimate(self._mean(arm, labels) - self._mean(baseline, labels), labels).within(-100, 100)

    def _best(self, arms: Sequence[str]) -> str:
        """By the rare classes' recall. The earlier of two equal arms wins."""
        return max(arms, key=lambda arm: round(self.recall(arm, self.rare).value, 3))

    @property
    def best_baseline(self) -> str:
        return self._best((TRIVIAL, NOTHING))

    @property
    def best_arm(self) -> str:
        return self._best(self.arms)

    @property
    def verdict(self) -> str:
        """On the written images, without their weights."""
        gain = self.gain(NEW_IMAGES, self.best_baseline, self.rare)
        overall = self.gain(NEW_IMAGES, self.best_baseline, list(self.counts))
        effect = "did not clearly change"
        if gain.low is not None and gain.low > 0:
            effect = "raised"
        elif gain.high is not None and gain.high < 0:
            effect = "lowered"
        against = TRIVIAL if self.best_baseline == TRIVIAL else "adding nothing, which beat TrivialAugmentWide"
        return (
            f"The new images {effect} the rare classes' recall: {_in_points(gain)} against {against}, "
            f"and {overall.value:+.1f} over all classes."
        )

    @property
    def winner(self) -> str:
        """Names the best arm, and says how sure its lead over the baselines is."""
        best = self.best_arm
        sentence = f"The best arm is '{best}', with a rare recall of {self.recall(best, self.rare).value:.1f}%"
        if best in (NOTHING, TRIVIAL):
            return f"{sentence}."
        lead = self.gain(best, self.best_baseline, self.rare)
        doubt = "" if lead.low is not None and lead.low > 0 else ", which may be chance"
        return f"{sentence}: {_in_points(lead)} over '{self.best_baseline}'{doubt}."
