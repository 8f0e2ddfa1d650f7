"""Score outputs against real images. Retention and diversity are each easy to win alone, so both are always given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.images import to_signed
from hae.data.photos import resize
from hae.data.same_class import labels_of
from hae.intervals import Estimate, mean_of, share_of
from hae.metrics.distribution import RowBuffer, compare, parts_for, real_set
from hae.metrics.diversity import as_the_field_sees, mean_pair_distance
from hae.metrics.one_shot import one_shot_hits
from hae.metrics.probe import LinearProbe
from hae.metrics.protocol import MetricsConfig
from hae.networks.extractors import Dinov2, Inception, Resnet, in_batches
from hae.networks.perceptual import perceptual_distance
from hae.networks.pretrained import Pretrained

# Real images that the retention probe is fitted on. Past that, every class gives its first ones.
MOST_PROBED = 32_768

Features = dict[str, Tensor]


@dataclass(frozen=True)
class Measured:
    """One class's outputs, as the networks see them.

    Attributes:
        features: By network, [images, D].
        counts: How many of those images, in order, each reference gave.
        spreads: The mean distance within each set of images that were paired.
        references: Their ResNet-18 features, if they are known.
    """

    features: Features
    counts: list[int]
    spreads: list[float]
    pairs: int
    references: Tensor | None = None


class Evaluator:
    """The networks of a protocol. Images are uint8 [N, 3, H, W]."""

    def __init__(self, config: MetricsConfig, weights: Callable[[Pretrained], Path], device: torch.device) -> None:
        self.config = config
        self.device = device
        self.networks: dict[str, nn.Module] = {"dinov2": Dinov2(weights("dinov2"), config.judge_size)}
        self.networks["resnet18"] = Resnet(weights("resnet18"), config.judge_size)
        if config.feature_network == "inception":
            self.networks["inception"] = Inception(weights("inception"), legacy=config.protocol == "field")
        self.distance = perceptual_distance(config.distance_network, weights(config.distance_network))
        Compute(device).place(self.distance)
        self._features = {name: in_batches(network, device) for name, network in self.networks.items()}

    def _at_scored_size(self, pixels: Tensor) -> Tensor:
        size = self.config.scored_size(pixels.shape[-1])
        return pixels if size == pixels.shape[-1] else resize(pixels.cpu(), size, size)

    def features(self, pixels: Tensor) -> Features:
        pixels = self._at_scored_size(pixels)
        return {name: network(pixels) for name, network in self._features.items()}

    def measure(
        self,
        outputs: Sequence[Tensor],
        counts: Sequence[int] = (),
        by_class: bool = False,
        references: Tensor | None = None,
    ) -> Measured:
        """Each reference's outputs. The standard protocol pairs within a reference: others differ even for copies.

        Where a class is paired, a reference's one image stands for as many equal ones as `counts` says.
        """
        outputs = [self._at_scored_size(images) for images in outputs]
        pixels = torch.cat(outputs)
        sets = outputs
        if by_class or self.config.protocol != "standard":
            repeated = [images.expand(n, -1, -1, -1) for images, n in zip(outputs, counts, strict=False)]
            sets = [torch.cat(repeated) if counts else pixels]
        scale = as_the_field_sees if self.config.protocol == "field" else to_signed
        spreads = [mean_pair_distance(self.distance, scale(images.to(self.device))) for images in sets]
        pairs = sum(len(images) * (len(images) - 1) // 2 for images in sets)
        shots = None if references is None else self._features["resnet18"](self._at_scored_size(references))
        return Measured(self.features(pixels), [len(images) for images in outputs], spreads, pairs, shots)


class Scorer:
    """The real images and the outputs that are scored both come class by class, in one order."""

    def __init__(self, config: MetricsConfig, real: Iterable[Features], counts: Sequence[int], references: int) -> None:
        """`real` is read once and not kept. `counts` has each class's size, and `references` is their total."""
        most = max(MOST_PROBED // len(counts), 2) if sum(counts) > MOST_PROBED else max(counts)
        sizes = [min(count, most) for count in counts]
        self.config = config
        probed = RowBuffer(sum(sizes))
        tests = RowBuffer(sum(sizes))

        def batches() -> Iterator[Tensor]:
            for features in real:
                probed.add(features["dinov2"][:most])
                tests.add(features["resnet18"][:most])
                yield features[config.feature_network]

        self.real = real_set(batches(), sum(counts), parts_for(references))
        self.tests = tests.rows.split(sizes)
        self.probe = LinearProbe(probed.rows, labels_of(self.tests)) if len(counts) > 1 else None

    def scores(self, classes: Sequence[Measured]) -> dict[str, Any]:
        """Each score by name, with its `intervals` and its `sizes`: the generated and the real images behind it.

        With one class there is no retention or one-shot accuracy.
        """
        counts = [count for measured in classes for count in measured.counts]
        total = sum(counts)
        features = (measured.features[self.config.feature_network] for measured in classes)
        diversity = mean_of([spread for measured in classes for spread in measured.spreads]).within(0)
        by_kind = {}
        if self.probe is not None:
            kept = torch.cat(
                [self.probe.kept(measured.features["dinov2"], label) for label, measured in enumerate(classes)]
            )
            by_kind["retention"] = (
                share_of([int(hits.sum()) for hits in kept.split(counts)], counts),
                total,
                self.real.count,
            )
        if diversity.low == diversity.high:
            diversity = Estimate(diversity.value)
        by_kind["diversity"] = diversity, total, 0
        by_kind |= compare(features, torch.repeat_interleave(torch.tensor(counts)), self.real)
        by_class = {}
        references = [measured.references for measured in classes if measured.references is not None]
        if len(references) > 1:
            outputs = [measured.features["resnet18"].split(measured.counts) for measured in classes]
            hits = one_shot_hits(references, outputs, self.tests)
            tests = list(map(len, self.tests))
            by_kind["one_shot"] = share_of((hits * torch.tensor(tests)).tolist(), tests), total, sum(tests)
            by_class = {"one_shot_by_class": hits.tolist()}
        named = {self.config.names[kind]: score for kind, score in by_kind.items()}
        values: dict[str, Any] = {name: estimate.value for name, (estimate, *_) in named.items()}
        values["images"] = total
        values["pairs"] = sum(measured.pairs for measured in classes)
        values["intervals"] = {name: [estimate.low, estimate.high] for name, (estimate, *_) in named.items()}
        values["sizes"] = {name: size for name, (_, *size) in named.items()}
        return values | by_class


def merit(retention: float, diversity: float, classes: int) -> float:
    """Diversity, times retention above chance. Both a copy and an unrelated image get zero."""
    return diversity * max(retention - 1 / classes, 0) / (1 - 1 / classes)
