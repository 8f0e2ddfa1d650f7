"""Feature maps in which the like parts of different images lie close together."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.data.images import to_signed
from hae.data.photos import resize
from hae.networks.pretrained import fill, read_weights, standardised

# A map has about GRID² cells, each of which the network sees as CELL_PIXELS² px.
GRID = 16
CELL_PIXELS = 12
WIDTH = 128 + 256
DIM = 16
LONGEST_ASPECT = 16


def grid_shape(height: int, width: int) -> tuple[int, int]:
    """A map's rows and columns. Its cells are square, unless the frame is longer than `LONGEST_ASPECT`."""
    stretch = min(max(width / height, 1 / LONGEST_ASPECT), LONGEST_ASPECT) ** 0.5
    return round(GRID / stretch), round(GRID * stretch)


class FeatureNetwork(nn.Module):
    """ResNet-18 up to its third stage, under torchvision's names."""

    def __init__(self) -> None:
        from torchvision.models import resnet18

        super().__init__()
        whole = resnet18()
        for name in ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3"):
            self.add_module(name, whole.get_submodule(name))

    def forward(self, pixels: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Maps [N, WIDTH, *shape] of uint8 images [N, 3, H, W] on the CPU, and unit vectors [N, WIDTH] of their means.

        Each map is centred on its own mean, which leaves the layout and removes what the class looks like.
        """
        pixels = resize(pixels, *(CELL_PIXELS * side for side in shape))
        x = standardised(to_signed(pixels.to(next(self.parameters()).device)))
        maps = []
        for layer in self.children():
            x = layer(x)
            maps.append(x)
        maps = [F.interpolate(F.normalize(level), shape, mode="bilinear", antialias=True) for level in maps[-2:]]
        whole = torch.cat(maps, 1)
        means = whole.mean((2, 3))
        return whole - means[..., None, None], F.normalize(means)


def feature_network(resnet18: Path) -> FeatureNetwork:
    network = FeatureNetwork()
    fill(network, read_weights(resnet18), "resnet18")
    return network


def second_moments(maps: Tensor) -> Tensor:
    cells = maps.permute(0, 2, 3, 1).flatten(0, 2)
    return (cells.T @ cells).cpu().double()


def principal_axes(moments: Tensor) -> Tensor:
    """The leading eigenvectors [DIM, WIDTH] of the features' second moments."""
    return torch.linalg.eigh(moments).eigenvectors[:, -DIM:].T.float().contiguous()


def compact(maps: Tensor, axes: Tensor) -> Tensor:
    """Maps [N, DIM, h, w] along the axes. Cells have mean square length 1, and a longer one stands out more."""
    reduced = torch.einsum("nchw,dc->ndhw", maps, axes)
    return reduced * (reduced.square().sum(1, keepdim=True).mean((2, 3), keepdim=True) + 1e-6).rsqrt()
