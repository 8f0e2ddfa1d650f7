"""Perceptual distances between two batches of images [N, 3, H, W] in [-1, 1]. Each returns [N]."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from hae.networks import pretrained

PerceptualName = Literal["resnet18", "alexnet", "vgg16"]

SCORE_SUFFIX = {"resnet18": "resnet18", "alexnet": "lpips_alex", "vgg16": "lpips_vgg"}


def _fold_batch_norms(network: nn.Module) -> None:
    """Merge each BatchNorm of a ResNet into the convolution that is declared just before it."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(conv_name, fuse_conv_bn_eval(conv, norm))
                parent.add_module(norm_name, nn.Identity())


def _embedding(maps: list[Tensor], weights: Sequence[Tensor | float]) -> Tensor:
    """Each place's features at unit length, scaled so that a squared distance is a weighted mean over the places."""
    units = (x * (x.square().sum(1, keepdim=True) + 1e-6).rsqrt() for x in maps)
    return torch.cat([(x * (w / x[0, 0].numel()) ** 0.5).flatten(1) for x, w in zip(units, weights, strict=True)], 1)


class ResnetDistance(nn.Module):
    """The squared distance between unit-length ResNet-18 features, averaged over places and depths.

    It is not LPIPS: no weights were fitted to people's judgements.
    """

    SMALLEST_INPUT = 64

    def __init__(self, file: Path) -> None:
        super().__init__()
        net = pretrained.resnet18(file)
        _fold_batch_norms(net)
        part = net.get_submodule
        self.stages = nn.ModuleList(
            [
                nn.Sequential(part("conv1"), part("relu"), part("maxpool"), part("layer1")),
                part("layer2"),
                part("layer3"),
            ]
        )

    def features(self, images: Tensor) -> list[Tensor]:
        x = pretrained.imagenet_input(images, max(images.shape[-1], self.SMALLEST_INPUT))
        found = []
        for stage in self.stages:
            x = stage(x)
            found.append(x.float())
        return found

    def embedding(self, images: Tensor) -> Tensor:
        """Vectors [N, D] whose squared Euclidean distance is this distance."""
        maps = self.features(images)
        return _embedding(maps, [1 / len(maps)] * len(maps))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        def distance(x: Tensor, y: Tensor) -> Tensor:
            lengths = (x.square().sum(1) + 1e-6) * (y.square().sum(1) + 1e-6)
            return (1 - (x * y).sum(1) * lengths.rsqrt()).mean((1, 2))

        pairs = zip(self.features(a), self.features(b), strict=True)
        return 2 * torch.stack([distance(x, y) for x, y in pairs]).mean(0).clamp_min(0)


class Lpips(nn.Module):
    """The lpips package's v0.1 distance, on a trunk read from torchvision's file."""

    def __init__(self, trunk: Literal["alexnet", "vgg16"], file: Path) -> None:
        import lpips

        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # it calls torchvision by deprecated names
            self.metric = lpips.LPIPS(net="alex" if trunk == "alexnet" else "vgg", pnet_rand=True, verbose=False)
        layers = {name: layer for part in self.metric.net.children() for name, layer in part.named_children()}
        pretrained.fill(nn.ModuleDict({"features": nn.ModuleDict(layers)}), pretrained.read_weights(file), trunk)

    def embedding(self, images: Tensor) -> Tensor:
        maps = self.metric.net(self.metric.scaling_layer(images))
        return _embedding(maps, [head.model[-1].weight for head in self.metric.lins])

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.metric(a, b).flatten().float()


def perceptual_distance(name: PerceptualName, file: Path) -> Lpips | ResnetDistance:
    distance = ResnetDistance(file) if name == "resnet18" else Lpips(name, file)
    return distance.eval().requires_grad_(False)
