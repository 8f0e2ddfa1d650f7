"""A discriminator of patches, on pixels and on frozen ResNet-18 features. It needs far fewer steps than StyleGAN2's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _UnitConv(nn.Conv2d):
    """A convolution whose filters have a fixed length, which bounds its slope with no penalty or running estimate."""

    def forward(self, x: Tensor) -> Tensor:
        filters = self.weight * (0.7 / self.weight.flatten(1).norm(dim=1))[:, None, None, None]
        return F.leaky_relu(self._conv_forward(x, filters, self.bias), 0.2)


class PatchDiscriminator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(_UnitConv(inputs, width, 1), _UnitConv(width, width, 3, stride, 1), nn.Conv2d(width, 1, 1))
            for inputs, width, stride in ((64, 32, 2), (128, 48, 1), (256, 64, 1))
        )
        self.heads.append(nn.Sequential(_UnitConv(3, 24, 4, 2, 1), _UnitConv(24, 48, 4, 2, 1), nn.Conv2d(48, 1, 3)))

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        """Each head's logits."""
        return [head(x).float() for head, x in zip(self.heads, [*features, 4 * images], strict=True)]


def logistic_loss(logits: list[Tensor], real: bool) -> Tensor:
    """The loss of calling every patch real, or every patch fake."""
    return torch.stack([F.softplus(-head if real else head).mean() for head in logits]).mean()
