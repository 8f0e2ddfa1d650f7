"""The discriminator's side of training: logistic loss, lazy R1 and adaptive augmentation."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.compute import Compute
from hae.errors import require_at_least, require_between
from hae.methods.geodesic.networks.discriminator import Discriminator
from hae.methods.geodesic.training.augment import augment
from hae.training.distributed import MetricMeter


@dataclass(frozen=True)
class AdversaryConfig:
    """The discriminator and its regularisers.

    Args:
        channels: Feature maps at 4, 8, 16... px.
        r1_gamma: Weight of the R1 penalty on real images.
        r1_every: Steps between R1 penalties.
        ada_target: The mean sign of D(real) that augmentation steers towards. 1 turns it off.
        ada_images: Images over which the augmentation probability can move by 1.
    """

    channels: tuple[int, ...] = (512, 512, 512, 512, 512, 256, 128, 64, 32)
    r1_gamma: float = 1.0
    r1_every: int = 16
    ada_target: float = 0.6
    ada_images: int = 500_000

    def __post_init__(self) -> None:
        require_at_least(1, channels=min(self.channels, default=0), r1_every=self.r1_every)
        require_at_least(1, ada_images=self.ada_images)
        require_at_least(0, r1_gamma=self.r1_gamma)
        require_between(-1, 1, ada_target=self.ada_target)


def lazy_adam(parameters: Iterable[nn.Parameter], lr: float, penalty_every: int) -> torch.optim.Adam:
    """StyleGAN2's Adam, slowed for the extra steps that a lazy penalty takes."""
    ratio = penalty_every / (penalty_every + 1)
    return torch.optim.Adam(parameters, lr * ratio, (0.0, 0.99**ratio), fused=True)


class Adversary(nn.Module):
    """A discriminator with its augmentation. It takes weight gradients only inside its own methods."""

    ADA_EVERY = 4
    augment_p: Tensor
    recent_sign: Tensor

    def __init__(self, config: AdversaryConfig, resolution: int) -> None:
        super().__init__()
        self.config = config
        self.discriminator = Discriminator(config.channels, resolution).requires_grad_(False)
        self.register_buffer("augment_p", torch.zeros(()))
        self.register_buffer("recent_sign", torch.zeros(()))
        self.probability = 0.0

    def read_probability(self) -> float:
        """Bring `augment_p` to the host, between steps: a pass that read it there would wait for the GPU."""
        self.probability = float(self.augment_p)
        return self.probability

    def forward(self, images: Tensor) -> Tensor:
        return self.discriminator(augment(images, self.probability))

    def generator_loss(self, fake: Tensor) -> Tensor:
        return F.softplus(-self(fake)).mean()

    def accumulate_logistic(self, real: Tensor, fake: Tensor, compute: Compute, meter: MetricMeter) -> None:
        """Add one micro-batch's share of the discriminator's gradient."""
        self.requires_grad_(True)
        with compute.autocast():
            real_logits = self(real)
            loss = F.softplus(-real_logits).mean() + F.softplus(self(fake.detach())).mean()
        (loss / meter.micro_batches).backward()
        self.requires_grad_(False)
        meter.add(discriminator=loss, real_sign=real_logits.sign().mean())

    def r1_due(self, step: int) -> bool:
        return self.config.r1_gamma > 0 and step % self.config.r1_every == 0

    def accumulate_r1(self, real: Tensor, compute: Compute, meter: MetricMeter) -> None:
        self.requires_grad_(True)
        real = real.detach().requires_grad_()
        with compute.autocast():
            logits = self(real)
        (slope,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
        penalty = slope.square().sum((1, 2, 3)).mean()
        (penalty * self.config.r1_gamma / 2 * self.config.r1_every / meter.micro_batches).backward()
        self.requires_grad_(False)
        meter.add(r1=penalty)

    def adapt(self, real_sign: float, step: int, batch: int) -> float:
        """Steer the augmentation probability by the global batch's mean sign of D(real)."""
        self.recent_sign += real_sign / self.ADA_EVERY
        if (step + 1) % self.ADA_EVERY == 0:
            stride = self.ADA_EVERY * batch / self.config.ada_images
            self.augment_p += stride if self.recent_sign > self.config.ada_target else -stride
            self.augment_p.clamp_(0, 1)
            self.recent_sign.zero_()
        return self.read_probability()
