"""The losses of pSp and of the autoencoder on validation images."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hae.data.images import to_signed
from hae.methods.geodesic.networks.autoencoder import Autoencoder
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.methods.geodesic.training.inverting import InvertingLoopConfig
from hae.methods.geodesic.training.psp import PspConfig, PspNetworks
from hae.seeding import stream
from hae.training.batches import portion
from hae.training.inputs import validation_images
from hae.training.job import Job
from hae.training.selection import Measure
from hae.training.stage import Training

IMAGES = 256
BATCH = 16
NO_IMAGES = (
    "no validation images are held out of its training, so it has no validation loss, and hands on its last step"
)

# From batches of images in [-1, 1], which are the same at every call, to their mean loss.
Loss = Callable[[list[Tensor]], float]


def validated(training: Training, job: Job[Any], config: InvertingLoopConfig, loss: Loss) -> Training:
    """The training with `loss` as its measure, if its settings ask for one and there are images for it."""
    if not (config.validate_every or config.best_every):
        return training
    images = validation_images(job)
    if images is None:
        return replace(training, notes=(*training.notes, NO_IMAGES))
    items = torch.randperm(len(images), generator=stream(job.config.seed, "validation"))[:IMAGES]

    def value() -> float:
        device = job.compute.device
        return loss([to_signed(images.pixels(part).to(device)) for part in items.split(BATCH)])

    return replace(training, measure=Measure(value, config))


def _mean_over(batches: list[Tensor], loss: Callable[[int], Tensor]) -> float:
    """`loss` takes a batch's place, and gives the mean over that batch."""
    total = sum(float(loss(place)) * len(batch) for place, batch in enumerate(batches))
    return total / sum(map(len, batches))


def psp_loss(
    nets: PspNetworks, config: PspConfig, perceptual: nn.Module, identity: nn.Module | None, batches: list[Tensor]
) -> float:
    """Training's loss without the adversarial term, whose judge changes. Every step's has the perceptual term."""
    nets.encoder.eval()

    def loss(place: int) -> Tensor:
        real = batches[place]
        inverted = nets.generator(nets.encoder(real))
        judged = portion(config.judged, len(real))
        compared = config.clamped(inverted[:judged]), real[:judged]
        total = config.pixel_loss(inverted, real) + config.perceptual_weight * perceptual(*compared).mean()
        if identity is not None:
            total += config.chosen_identity_weight * identity(*compared).mean()
        return total

    return _mean_over(batches, loss)


def autoencoder_loss(
    autoencoder: Autoencoder,
    config: HaeConfig,
    batches: list[Tensor],
    latents: list[Tensor],
    generator: Generator,
    perceptual: nn.Module,
) -> float:
    """Eq. 11 with a fixed λ2, and without the class loss, as the classifier knows no validation class."""

    def loss(place: int) -> Tensor:
        w_plus = latents[place]
        w_decoded = autoencoder.decode(autoencoder.encode(w_plus))
        rendered = portion(config.rendered, len(w_plus))
        real = batches[place][:rendered]
        drawn = generator(w_decoded[:rendered])
        image_loss = config.pixel_loss(drawn, real) + config.lambda1 * perceptual(config.clamped(drawn), real).mean()
        return image_loss + config.lambda2 * nn.functional.mse_loss(w_decoded, w_plus)

    return _mean_over(batches, loss)
