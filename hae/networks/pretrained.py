"""Frozen networks that others trained. Nothing here falls back to another network or to random weights."""

import hashlib
import pickle
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from hae.compute import constant
from hae.errors import HaeError, require

Pretrained = Literal["resnet18", "dinov2", "alexnet", "vgg16", "inception", "arcface", "moco"]

HUB_REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "dinov2": "facebook/dinov2-small",
    "vgg16": "timm/vgg16.tv_in1k",
}
URLS = {
    "alexnet": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "inception": "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/"
    "pt_inception-2015-12-05-6726825d.pth",
}
# These have no download that a program can rely on.
NAMED_ONLY = {
    "arcface": "model_ir_se50.pth, the IR-SE50 model in the README of https://github.com/eladrich/pixel2style2pixel",
    "moco": "https://dl.fbaipublicfiles.com/moco/moco_checkpoints/moco_v2_800ep/moco_v2_800ep_pretrain.pth.tar",
}


@dataclass(frozen=True)
class WeightsConfig:
    """Files to use in place of downloads, as .safetensors or as a PyTorch state dict.

    Args:
        resnet18: timm/resnet18.a1_in1k.
        dinov2: facebook/dinov2-small.
        alexnet: torchvision's AlexNet, for LPIPS.
        vgg16: timm/vgg16.tv_in1k, or torchvision's file of it, for LPIPS.
        inception: pt_inception-2015-12-05, for FID.
        arcface: pSp's model_ir_se50.pth, for its start and its identity loss. It is never downloaded.
        moco: MoCo v2's ResNet-50, for pSp's identity loss outside faces. It is never downloaded.
    """

    resnet18: str | None = None
    dinov2: str | None = None
    alexnet: str | None = None
    vgg16: str | None = None
    inception: str | None = None
    arcface: str | None = None
    moco: str | None = None


def _is_whole(file: Path, checksum: str) -> bool:
    """Other programs share torch's cache, and some keep a download that broke off."""
    if not file.exists():
        return False
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().startswith(checksum)


def published_at(name: Pretrained) -> str:
    """Where a person can fetch the network's file."""
    if name in HUB_REPOSITORIES:
        return f"https://huggingface.co/{HUB_REPOSITORIES[name]}/resolve/main/model.safetensors"
    return (URLS | NAMED_ONLY)[name]


def download(name: Pretrained) -> Path:
    """The network's file in the user's cache, fetched if it is not there or fails the checksum in its name."""
    from huggingface_hub import hf_hub_download

    if name in NAMED_ONLY:
        raise HaeError(
            f"the {name} weights are never downloaded: fetch {published_at(name)} and pass --weights.{name} FILE"
        )
    try:
        if name in HUB_REPOSITORIES:
            return Path(hf_hub_download(HUB_REPOSITORIES[name], "model.safetensors"))
        file = Path(torch.hub.get_dir(), "checkpoints", URLS[name].rsplit("/", 1)[1])
        checksum = file.stem.rsplit("-", 1)[1]
        if not _is_whole(file, checksum):
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(URLS[name], str(file), hash_prefix=checksum)
        return file
    except Exception as error:  # each HTTP client has exception types of its own
        raise HaeError(
            f"cannot download the {name} weights from {published_at(name)} ({type(error).__name__}): "
            f"fetch them elsewhere and pass --weights.{name} FILE"
        ) from error


def read_weights(file: Path) -> dict[str, Tensor]:
    """Tensors alone: a pickle that names any code is refused."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        with warnings.catch_warnings(action="ignore"):
            state = torch.load(file, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise HaeError(f"{file} is not a whole file of plain weights") from error
    require(isinstance(state, dict), f"{file} is not a state dict")
    return state


def fill(network: nn.Module, state: dict[str, Tensor], name: Pretrained) -> None:
    """Set every weight of `network` from `state`, which may hold more, and freeze it."""
    for key, wanted in network.state_dict().items():
        require(
            key.endswith("num_batches_tracked") or (key in state and state[key].shape == wanted.shape),
            f"the file given as the {name} weights has no {key} of shape {list(wanted.shape)}",
        )
    network.load_state_dict(state, strict=False)
    network.eval().requires_grad_(False)


def standardised(images: Tensor) -> Tensor:
    """[N, 3, H, W] in [-1, 1], as ImageNet's networks expect it."""
    mean = constant((0.485, 0.456, 0.406), images.dtype, images.device)[:, None, None] * 2 - 1
    std = constant((0.229, 0.224, 0.225), images.dtype, images.device)[:, None, None] * 2
    return (images - mean) / std


def imagenet_input(images: Tensor, size: int, mode: str = "bilinear") -> Tensor:
    """Standardised, and resized to a square."""
    images = standardised(images)
    if images.shape[-1] != size:
        images = nn.functional.interpolate(images, size, mode=mode, antialias=images.shape[-1] > size)
    return images.contiguous(memory_format=torch.channels_last)


def resnet18(file: Path) -> nn.Module:
    """ImageNet's ResNet-18, with no classifier."""
    from torchvision.models import resnet18 as architecture

    network = architecture()
    network.fc = nn.Identity()
    fill(network, read_weights(file), "resnet18")
    return network


def save_weights(network: nn.Module, file: Path) -> None:
    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, file)
