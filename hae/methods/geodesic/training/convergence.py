"""Whether a GAN is converging, which its losses do not show."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from hae.data.dataset import TrainingImages
from hae.data.images import quantise
from hae.methods.geodesic.networks.generator import Generator
from hae.metrics.frechet import Gaussian, Moments, frechet_distance
from hae.networks.extractors import Resnet, in_batches
from hae.seeding import stream

IMAGES = 2048
BATCH = 16
SMALLEST_INPUT = 64


class SampleDistance:
    """The Fréchet distance between a generator's samples and the training images, in ResNet-18's features.

    Every call uses the same latents and real images, so two values differ only by what was learnt between them.
    """

    def __init__(self, resnet18: Path, data: TrainingImages, seed: int, device: torch.device) -> None:
        items = torch.randperm(len(data), generator=stream(seed, "frechet", "real"))[:IMAGES]
        size = max(data.pixels(items[:1]).shape[-1], SMALLEST_INPUT)
        self.features = in_batches(Resnet(resnet18, size), device)
        self.seed = seed
        self.device = device
        self.real = self._fit(map(data.pixels, items.split(BATCH)))

    def _fit(self, batches: Iterable[Tensor]) -> Gaussian:
        features = torch.cat([*map(self.features, batches)])
        moments = Moments(1)
        moments.add(features, torch.zeros(len(features), dtype=torch.long))
        return moments.gaussian()

    @torch.no_grad()
    def __call__(self, generator: Generator) -> float:
        z = torch.randn(IMAGES, generator.width, generator=stream(self.seed, "frechet", "z")).to(self.device)
        return frechet_distance(self.real, self._fit(quantise(generator.sample(part)) for part in z.split(BATCH)))
