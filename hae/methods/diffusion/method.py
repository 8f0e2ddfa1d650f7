"""The trained decoder, as a model holds it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hae.data.images import quantise, to_signed
from hae.data.photos import Photo, resize
from hae.edits.method import Method, Options, Weights
from hae.methods.diffusion.networks import Denoiser, DiffusionNetworkConfig, Encoder, Kinship, Reference
from hae.methods.diffusion.sampler import sample

# A GPU needs a larger batch to be busy. A CPU is fastest while the maps fit in its cache.
PIXELS_PER_BATCH = {"cpu": 1 << 15, "mps": 1 << 18, "cuda": 1 << 20}


@dataclass(frozen=True)
class DiffusionModelConfig:
    network: DiffusionNetworkConfig


class Diffusion(Method):
    """It holds its own copy of DINOv2, so that a model loads offline. Its functions take and give CPU tensors."""

    Config = DiffusionModelConfig

    def __init__(self, config: DiffusionModelConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        self.side = config.network.size
        self.drawn_side = config.network.size
        self.encoder = Encoder(config.network)
        self.denoiser = Denoiser(config.network)

    @property
    def device(self) -> torch.device:
        return self.denoiser.position.device

    @property
    def batch(self) -> int:
        return max(PIXELS_PER_BATCH[self.device.type] // self.side**2, 1)

    def _images(self, pixels: Tensor) -> Tensor:
        return to_signed(resize(pixels, self.side, self.side).to(self.device))

    @torch.no_grad()
    def features(self, pixels: Tensor) -> Tensor:
        """The encoder's class tokens [N, 384]."""
        return torch.cat([self.encoder(self._images(part))[:, 0].cpu() for part in pixels.split(self.batch)])

    @torch.no_grad()
    def _read(self, pixels: Tensor, kinship: Kinship) -> Reference:
        images = self._images(pixels)
        kinships = torch.full((len(images),), kinship.value, device=self.device)
        return self.denoiser.read(images, self.encoder(images), kinships)

    def _drawings(
        self, pixels: Tensor, sources: Tensor, draws: Sequence[torch.Generator], options: Options
    ) -> Iterator[Tensor]:
        """One uint8 image at its own size for each of `sources`, which are rows of `pixels` and of `draws`."""
        kinship = Kinship[options["variation"].upper()]
        known = torch.empty(0, dtype=torch.long)
        for batch in sources.split(self.batch):
            rows, places = batch.unique(return_inverse=True)
            if not torch.equal(rows, known):
                known = rows
                references = self._read(pixels[rows], kinship)
            # Each output's noise is drawn alone, so that it does not depend on the batch.
            noise = torch.stack([torch.randn(3, self.side, self.side, generator=draws[row]) for row in batch.tolist()])
            drawn = sample(
                self.denoiser,
                noise.to(self.device),
                references.rows(places.to(self.device)),
                kinship,
                options["guidance"],
                options["sampling_steps"],
            )
            yield from quantise(drawn).cpu().contiguous()

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterator[Tensor]:
        pixels = torch.cat([photo.pixels for photo in photos])
        drawings = self._drawings(pixels, torch.arange(n) % len(photos), [draw] * len(photos), options)
        for index, drawn in enumerate(drawings):
            photo = photos[index % len(photos)]
            yield resize(drawn[None], *pixels.shape[2:])[0] if photo.frame is None else photo.conform(drawn)

    def generate_each(
        self, pixels: Tensor, counts: Sequence[int], draws: Sequence[torch.Generator], options: Options
    ) -> list[Tensor]:
        sources = torch.repeat_interleave(torch.tensor(counts))
        drawings = torch.stack([*self._drawings(pixels, sources, draws, options)])
        return list(resize(drawings, *pixels.shape[2:]).split(list(counts)))
