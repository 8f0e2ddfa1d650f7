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


class _Residual(nn.Module):
    """ResNet's basic block. One that widens its maps also halves their side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return residual.add_(self.downsample(x)).relu_()


class FeatureNetwork(nn.Module):
    """ResNet-18 up to its third stage, under torchvision's names. Importing that would double a command's start."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(_Residual(64, 64), _Residual(64, 64))
        self.layer2 = nn.Sequential(_Residual(64, 128), _Residual(128, 128))
        self.layer3 = nn.Sequential(_Residual(128, 256), _Residual(256, 256))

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
