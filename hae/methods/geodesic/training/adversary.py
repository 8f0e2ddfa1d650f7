"""The discriminator's side of training: logistic loss, lazy R1 and adaptive augmentation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.compute import Compute
from hae.errors import require_at_least, require_between
from hae.methods.geodesic.networks.convolution import penalised
from hae.methods.geodesic.networks.discriminator import Discriminator
from hae.methods.geodesic.training.augment import Augmentation, augment, random_augmentation
from hae.training.compiling import compilable_with_gradients
from hae.training.loop import Means, Pass, Phase

# The name of the discriminator's optimiser.
OPTIMISER = "adversary"
ADA_EVERY = 4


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
    """A discriminator with its augmentation."""

    augment_p: Tensor
    recent_sign: Tensor

    def __init__(self, config: AdversaryConfig, resolution: int) -> None:
        super().__init__()
        self.config = config
        self.discriminator = Discriminator(config.channels, resolution)
        self.register_buffer("augment_p", torch.zeros(()))
        self.register_buffer("recent_sign", torch.zeros(()))

    def _augmentation(self, images: Tensor) -> Augmentation | None:
        return random_augmentation(images, self.augment_p) if self.config.ada_target < 1 else None

    def forward(self, images: Tensor, augmentation: Augmentation | None = None) -> Tensor:
        return self.discriminator(images if augmentation is None else augment(images, augmentation))

    def _gradients(self, loss: Tensor) -> Sequence[Tensor | None]:
        return torch.autograd.grad(loss, list(self.parameters()), allow_unused=True)

    def logistic(self, compute: Compute) -> Callable[[Tensor, Tensor, Pass], Tensor]:
        """A function of real and generated images, which adds the discriminator's gradient and logs both losses.

        It returns a stand-in for the generator's loss, with the same gradient. So one pass of the discriminator over
        the generated images serves both. The phase must call `note_sign` after its update.
        """

        @partial(compilable_with_gradients, self)
        def contest(
            real: Tensor, fake: Tensor, of_real: Augmentation | None, of_fake: Augmentation | None
        ) -> tuple[Means, Tensor, Sequence[Tensor | None]]:
            """The means to log, the generator loss's gradient by `fake`, and the discriminator's gradients."""
            fake = fake.detach().requires_grad_()
            with compute.autocast():
                fake_logits = self(fake, of_fake)
            generator_loss = F.softplus(-fake_logits).mean()
            (slope,) = torch.autograd.grad(generator_loss, fake, retain_graph=True)
            with compute.autocast():
                real_logits = self(real, of_real)
            loss = F.softplus(-real_logits).mean() + F.softplus(fake_logits).mean()
            means = {"generator": generator_loss, "discriminator": loss, "real_sign": real_logits.sign().mean()}
            return means, slope, self._gradients(loss)

        def judge(real: Tensor, fake: Tensor, this_pass: Pass) -> Tensor:
            means, slope, gradients = contest(real, fake.detach(), self._augmentation(real), self._augmentation(fake))
            this_pass.add_gradients(gradients, OPTIMISER)
            this_pass.log(**means, augment_p=self.augment_p)
            return (slope * fake).sum()

        return judge

    def note_sign(self, means: Means) -> None:
        self.recent_sign += means["real_sign"] / ADA_EVERY

    def r1_phase(self, real_images: Callable[[Pass], Tensor], compute: Compute) -> Phase:
        gamma = self.config.r1_gamma
        every = self.config.r1_every

        @partial(compilable_with_gradients, self)
        def squared_slope(real: Tensor, augmentation: Augmentation | None) -> tuple[Tensor, Sequence[Tensor | None]]:
            real = real.detach().requires_grad_()
            with compute.autocast(), penalised():
                logits = self(real, augmentation)
            (slope,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
            penalty = slope.square().sum((1, 2, 3)).mean()
            return penalty, self._gradients(penalty * gamma / 2 * every)

        def r1(this_pass: Pass) -> None:
            real = real_images(this_pass)
            penalty, gradients = squared_slope(real, self._augmentation(real))
            this_pass.add_gradients(gradients, OPTIMISER)
            this_pass.log(r1=penalty)

        return Phase("r1", r1, (OPTIMISER,), due=lambda step: gamma > 0 and step % every == 0)

    def ada_phase(self, images_per_step: float) -> Phase:
        """Steer the augmentation's probability by the recent mean sign of D(real)."""
        stride = ADA_EVERY * images_per_step / self.config.ada_images

        def steer(_: Means) -> None:
            self.augment_p += torch.where(self.recent_sign > self.config.ada_target, stride, -stride)
            self.augment_p.clamp_(0, 1)
            self.recent_sign.zero_()

        return Phase("ada", due=lambda step: (step + 1) % ADA_EVERY == 0, after=steer)
