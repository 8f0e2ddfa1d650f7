"""95% intervals. Outputs of one reference are alike, so the independent units are references, never images."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

UPPER = 0.975


@dataclass(frozen=True)
class Estimate:
    """The ends are None where one unit gives no spread to measure."""

    value: float
    low: float | None = None
    high: float | None = None

    def within(self, least: float, most: float = math.inf) -> "Estimate":
        if self.low is None or self.high is None:
            return self
        return Estimate(self.value, max(self.low, least), min(self.high, most))


def _student(value: float, error: float, units: int) -> Estimate:
    from scipy.special import stdtrit

    reach = float(stdtrit(units - 1, UPPER)) * error
    return Estimate(value, value - reach, value + reach)


def mean_of(values: Sequence[float]) -> Estimate:
    """Student's interval."""
    if len(values) == 1:
        return Estimate(values[0])
    return _student(statistics.fmean(values), statistics.stdev(values) / len(values) ** 0.5, len(values))


def share_of(hits: Sequence[float], tries: Sequence[int]) -> Estimate:
    """Wilson's interval, for as many independent tries as would vary as much as these units do."""
    units = len(tries)
    total = sum(tries)
    share = min(sum(hits) / total, 1)
    scatter = sum((hit - share * tried) ** 2 for hit, tried in zip(hits, tries, strict=True))
    n = min(share * (1 - share) * total**2 * (units - 1) / (units * scatter), total) if scatter > 1e-9 else units
    pull = statistics.NormalDist().inv_cdf(UPPER) ** 2 / n
    centre = share + pull / 2
    reach = math.sqrt(pull * (share * (1 - share) + pull / 4))
    return Estimate(share, min((centre - reach) / (1 + pull), share), max((centre + reach) / (1 + pull), share))


def jackknife(value: float, without_each: Sequence[float]) -> Estimate:
    """From a statistic of the whole sample, and of the sample without each of its equal parts.

    A bootstrap would repeat images, which raises a Fréchet distance and ruins nearest neighbours.
    """
    parts = len(without_each)
    return _student(value, math.sqrt((parts - 1) * statistics.pvariance(without_each)), parts)
