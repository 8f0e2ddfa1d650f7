"""The terms of the training loss, with the weights that are not settings."""

import torch
from torch import Tensor

from hae.methods.warp.networks import Warped, resized
from hae.networks.perceptual import ResnetDistance
from hae.networks.pretrained import imagenet_input

SHIFTS = 4
COLOUR_WEIGHT = 0.3
CODE_WEIGHT = 1e-3
# Of the fields' sizes. The flow, hue and tint weights are relative to the pose's.
POSE_WEIGHT = 0.03
FLOW_WEIGHT = 15
HUE_WEIGHT = 10
TINT_WEIGHT = 8
RELIGHTING_WEIGHT = 0.025
LIGHT_TO_SHADE = 2
LIGHT_HUE_WEIGHT = 0.5
FLOW_SMOOTHNESS_WEIGHT = 4
EDGE_SENSITIVITY = 20
MOST_OVERSHOOT = 1.5


def as_displayed(images: Tensor) -> Tensor:
    """Clamped to [-1, 1]. A value just outside keeps its gradient, so that it can come back.

    One further out must not: the losses cannot see it move, and would push it on until all outputs are white.
    """
    near = images.clamp(-MOST_OVERSHOOT, MOST_OVERSHOOT)
    return near + (near.clamp(-1, 1) - near).detach()


def features(resnet: ResnetDistance, images: Tensor, size: int, shift: Tensor) -> list[Tensor]:
    """Maps with a mean square of 1 at each place. A random shift [2] keeps the strides from printing a grid."""
    rows, columns = shift[:, None] + torch.arange(size, device=images.device)
    x = imagenet_input(images, size + SHIFTS - 1).permute(0, 2, 3, 1)
    x = x.index_select(1, rows).index_select(2, columns).permute(0, 3, 1, 2)
    maps = []
    for stage in resnet.stages:
        x = stage(x)
        maps.append(x * (x.square().mean(1, keepdim=True) + 1e-4).rsqrt())
    return maps


def distance(a: list[Tensor], b: list[Tensor]) -> Tensor:
    return torch.stack([(x - y).float().square().mean((1, 2, 3)) for x, y in zip(a, b, strict=True)]).mean(0)


def log_colour(images: Tensor) -> Tensor:
    return (images.mean((2, 3), keepdim=True) + 1.05).log()


def regulariser(warped: Warped, target: Tensor, diversity_share: Tensor, smooth_weight: float) -> Tensor:
    """Penalise each field's size and roughness. A free field would be spent on fooling ResNet-18."""
    hue = warped.tint - warped.tint.mean(1, keepdim=True)
    moves = warped.pose.square().sum(1).mean() + FLOW_WEIGHT * warped.bend.square().mean()
    moves += HUE_WEIGHT * hue.square().mean() + TINT_WEIGHT * diversity_share * warped.tint.square().mean()
    relighting = warped.shade.abs().mean() + LIGHT_TO_SHADE * warped.light.abs().mean()
    side = warped.shade.shape[-1]

    def slopes(values: Tensor) -> Tensor:
        """Scaled so that a field costs a larger decoder what it costs one of 32 px."""
        return torch.cat([values.diff(dim=2).flatten(2), values.diff(dim=3).flatten(2)], 2) * (side / 32)

    flat = (-EDGE_SENSITIVITY * slopes(resized(target, side)).abs().mean(1, keepdim=True)).exp()
    rough = slopes(warped.shade).abs() + slopes(warped.light).abs()
    return (
        POSE_WEIGHT * moves
        + FLOW_SMOOTHNESS_WEIGHT * slopes(warped.bend).square().mean()
        + (RELIGHTING_WEIGHT + diversity_share) * relighting
        + LIGHT_HUE_WEIGHT * (warped.light - warped.light.mean(1, keepdim=True)).abs().mean()
        + smooth_weight * (flat * rough).mean()
    )
