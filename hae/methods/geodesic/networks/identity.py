"""pSp's identity loss: one minus the cosine between the features of two images, by ArcFace or by MoCo."""

from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.methods.geodesic.networks.arcface import ArcFace
from hae.networks import pretrained

IdentityName = Literal["arcface", "moco"]


class Moco(nn.Module):
    """Images [N, 3, H, W] in [-1, 1] to the features [N, 2048] of MoCo's query encoder, a ResNet-50."""

    def __init__(self, file: Path) -> None:
        from torchvision.models import resnet50

        super().__init__()
        self.network = resnet50()
        self.network.fc = nn.Identity()
        stored = pretrained.read_weights(file)
        nested = stored.get("state_dict")
        state = nested if isinstance(nested, dict) else stored
        pretrained.fill(self.network, {key.removeprefix("module.encoder_q."): state[key] for key in state}, "moco")

    def forward(self, images: Tensor) -> Tensor:
        """The features as pSp takes them: of the nearest pixels, and without ImageNet's standardisation."""
        return self.network(F.interpolate(images, 224))


class IdentityDistance(nn.Module):
    """Drawn and real images [N, 3, H, W] to distances [N], from 0 to 2. The network is frozen."""

    def __init__(self, name: IdentityName, file: Path) -> None:
        super().__init__()
        self.features = ArcFace(file) if name == "arcface" else Moco(file)
        self.eval().requires_grad_(False)

    def forward(self, drawn: Tensor, real: Tensor) -> Tensor:
        with torch.no_grad():
            target = self.features(real).float()
        return 1 - F.cosine_similarity(self.features(drawn).float(), target)
