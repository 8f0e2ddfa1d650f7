"""Feature networks that score and cluster images. Each maps uint8 [N, 3, H, W] to [N, D]."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.images import to_signed
from hae.errors import HaeError, require
from hae.networks import pretrained

BATCH = 64
INCEPTION_SIDE = 299
DINOV2_PATCH, DINOV2_WIDTH, DINOV2_DEPTH = 14, 384, 12
_DINOV2_BLOCK_PARTS = {
    "norm1": "norm1",
    "norm2": "norm2",
    "attn.proj": "attention.output.dense",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}


def _dinov2_for_timm(hub: dict[str, Tensor], depth: int) -> dict[str, Tensor]:
    state = {"cls_token": hub["embeddings.cls_token"], "pos_embed": hub["embeddings.position_embeddings"]}
    for kind in ("weight", "bias"):
        state[f"patch_embed.proj.{kind}"] = hub[f"embeddings.patch_embeddings.projection.{kind}"]
        state[f"norm.{kind}"] = hub[f"layernorm.{kind}"]
    for i in range(depth):
        ours = f"blocks.{i}"
        theirs = f"encoder.layer.{i}"
        for n in (1, 2):
            state[f"{ours}.ls{n}.gamma"] = hub[f"{theirs}.layer_scale{n}.lambda1"]
        for kind in ("weight", "bias"):
            for name, part in _DINOV2_BLOCK_PARTS.items():
                state[f"{ours}.{name}.{kind}"] = hub[f"{theirs}.{part}.{kind}"]
            state[f"{ours}.attn.qkv.{kind}"] = torch.cat(
                [hub[f"{theirs}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
            )
    return state


def require_patches(judge_size: int) -> None:
    require(judge_size > 0 and judge_size % 14 == 0, f"judge_size must be a multiple of 14, not {judge_size}")


def dinov2_network(size: int, depth: int = DINOV2_DEPTH) -> Any:
    """timm's DINOv2-S, or its first blocks, for squares of `size` px. Its weights are not set."""
    from timm.models.vision_transformer import vit_small_patch14_dinov2

    return vit_small_patch14_dinov2(img_size=size, depth=depth, weight_init="skip")


def fill_dinov2(network: Any, file: Path) -> None:
    """Set and freeze the weights of a `dinov2_network`, from a file with transformers' names or timm's."""
    from timm.layers import resample_abs_pos_embed

    state = pretrained.read_weights(file)
    try:
        if "pos_embed" not in state:
            state = _dinov2_for_timm(state, len(network.blocks))
    except KeyError as error:
        raise HaeError(f"the file given as the dinov2 weights has no {error}") from error
    state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], list(network.patch_embed.grid_size))
    pretrained.fill(network, state, "dinov2")


class Dinov2(nn.Module):
    """DINOv2-S's class token, [N, 384], for images resized to `size`, a multiple of 14."""

    def __init__(self, file: Path, size: int) -> None:
        super().__init__()
        self.size = size
        self.net = dinov2_network(size)
        fill_dinov2(self.net, file)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.net(pretrained.imagenet_input(to_signed(pixels), self.size, "bicubic"))


class Resnet(nn.Module):
    """ResNet-18's pooled features at unit length, [N, 512], for images resized to `size`."""

    def __init__(self, file: Path, size: int) -> None:
        super().__init__()
        self.net = pretrained.resnet18(file)
        self.size = max(size, 32)

    def forward(self, pixels: Tensor) -> Tensor:
        return nn.functional.normalize(self.net(pretrained.imagenet_input(to_signed(pixels), self.size, "bicubic")))


class Inception(nn.Module):
    """The 2015 Inception's pooled features, [N, 2048], after clean-fid's antialiased resizing.

    With `legacy`, it resizes and scales as pytorch-fid does, which the published tables used.

    clean-fid's own clean mode reads a TorchScript file, which is a program. This is its PyTorch
    port of the same network, whose file holds only weights.
    """

    def __init__(self, file: Path, legacy: bool = False) -> None:
        from cleanfid import inception_pytorch as fid
        from torchvision.models import Inception3

        super().__init__()
        self.legacy = legacy
        # clean-fid's own constructor can only download. These are its blocks that differ from torchvision's.
        self.net = net = Inception3(aux_logits=False, init_weights=False)
        net.Mixed_5b, net.Mixed_5c, net.Mixed_5d = map(fid.FIDInceptionA, (192, 256, 288), (32, 64, 64))
        net.Mixed_6b, net.Mixed_6c, net.Mixed_6d, net.Mixed_6e = (
            fid.FIDInceptionC(768, n) for n in (128, 160, 160, 192)
        )
        net.Mixed_7b = fid.FIDInceptionE_1(1280)
        net.Mixed_7c = fid.FIDInceptionE_2(2048)
        net.fc = nn.Identity()
        pretrained.fill(net, pretrained.read_weights(file), "inception")

    def forward(self, pixels: Tensor) -> Tensor:
        """torch's antialiased bicubic filter is Pillow's, which clean-fid applies on the CPU, channel by channel."""
        mode = "bilinear" if self.legacy else "bicubic"
        resized = nn.functional.interpolate(pixels.float(), INCEPTION_SIDE, mode=mode, antialias=not self.legacy)
        return self.net(resized.clamp(0, 255) / (127.5 if self.legacy else 128) - 1)


def in_batches(network: nn.Module, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The network on the device, as a function of any number of images on the CPU."""
    Compute(device).place(network)
    return torch.no_grad()(lambda pixels: torch.cat([network(part.to(device)).cpu() for part in pixels.split(BATCH)]))
