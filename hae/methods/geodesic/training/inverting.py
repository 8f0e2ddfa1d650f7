"""What the loops of pSp and the autoencoder share: both draw an image from W+, and compare it with the real one."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.errors import require_at_least
from hae.methods.geodesic.training.optimisers import OptimiserName
from hae.training.batches import DecayingLoopConfig
from hae.training.own_loss import loss_function, require_own_loss
from hae.training.selection import SelectingLoopConfig


@dataclass(frozen=True, kw_only=True)
class InvertingLoopConfig(DecayingLoopConfig, SelectingLoopConfig):
    """A loop that learns to draw real images again.

    Args:
        optimiser: HAE's paper names `adam`. Its authors' code, and pSp, use `ranger`.
        fresh_noise: Draw with random noise, as the authors do, and not with the generator's stored noise.
        clamp: Compare an image as a saved file would hold it, clamped to [-1, 1]. The authors do not.
        own_pixel_loss: For programs, by `hae.own_loss`: a function of (drawn, real) in place of Eq. 8.
        validate_every: Log the loss on validation images every so many steps, or with 0 never. It changes no weight.
            `best_every` goes by the same loss.
    """

    measured: ClassVar[str] = "validation_loss"

    optimiser: OptimiserName = "adam"
    fresh_noise: bool = False
    clamp: bool = True
    own_pixel_loss: str | None = None
    validate_every: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_own_loss(own_pixel_loss=self.own_pixel_loss)
        require_at_least(0, validate_every=self.validate_every)

    @property
    def log_every(self) -> int:
        return self.validate_every

    def among_last(self, count: int | None, step: int) -> bool:
        """Whether a step is one of so many last ones. With no count, every step is."""
        return count is None or self.steps - step <= count

    def pixel_loss(self, drawn: Tensor, real: Tensor) -> Tensor:
        usual = pixel_loss if self.clamp else F.mse_loss
        return loss_function(self.own_pixel_loss, usual)(drawn, real)

    def clamped(self, drawn: Tensor) -> Tensor:
        """What the networks of the other losses see."""
        return drawn.clamp(-1, 1) if self.clamp else drawn


def pixel_loss(drawn: Tensor, real: Tensor) -> Tensor:
    """Eq. 8: mean squared error, with no charge for going past white or black where the real pixel is that.

    Saving clamps those values to the right one. Charging for them would keep a flat white
    background hovering just below white, as a faint pattern.
    """
    error = drawn - real
    return torch.where((real.abs() == 1) & (error * real > 0), 0, error).square().mean()
