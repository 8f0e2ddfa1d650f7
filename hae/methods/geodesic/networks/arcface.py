"""ArcFace's IR-SE-50, read from the file that pSp starts its backbone from and takes its identity loss from."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from hae.errors import require
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig, backbone
from hae.networks.pretrained import read_weights

UNIT_PARTS = {
    "body": "res_layer",
    "gate.0": "res_layer.5.fc1",
    "gate.2": "res_layer.5.fc2",
    "shortcut": "shortcut_layer",
}


def public_name(key: str, units: Sequence[int]) -> str:
    """What ArcFace's and pSp's files call a weight of our stem or stages. They number the units through all stages."""
    unit = re.fullmatch(r"stages\.(\d)\.(\d+)\.(body|shortcut|gate\.\d)\.(.+)", key)
    if unit:
        stage, place, part, leaf = unit.groups()
        return f"body.{sum(units[: int(stage)]) + int(place)}.{UNIT_PARTS[part]}.{leaf}"
    return re.sub(r"^stem\.", "input_layer.", key)


def _fill(network: nn.Module, units: Sequence[int], file: Path) -> None:
    state = read_weights(file)
    for key, ours in network.state_dict().items():
        if not key.endswith("num_batches_tracked"):
            name = public_name(key, units)
            theirs = state.get(name)
            require(
                isinstance(theirs, Tensor) and theirs.squeeze().shape == ours.squeeze().shape,
                f"the file given as the arcface weights has no {name} of shape {list(ours.shape)}",
            )
            ours.copy_(state[name].reshape(ours.shape))


def start_from_arcface(encoder: Encoder, file: Path) -> None:
    """Set the stem and the stages. The pyramid and the heads keep their random start."""
    parts = nn.ModuleDict({"stem": encoder.stem, "stages": encoder.stages})
    _fill(parts, [len(list(stage.children())) for stage in encoder.stages], file)


class ArcFace(nn.Module):
    """Aligned faces [N, 3, H, W] in [-1, 1] to identity features [N, 512]."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        config = EncoderConfig()
        self.stem, self.stages = backbone(config)
        # The file numbers its layers with a dropout in the second place.
        self.output_layer = nn.Sequential(
            nn.BatchNorm2d(512), nn.Identity(), nn.Flatten(), nn.Linear(512 * 7 * 7, 512), nn.BatchNorm1d(512)
        )
        _fill(self, config.units, file)

    def forward(self, images: Tensor) -> Tensor:
        face = F.adaptive_avg_pool2d(images, 256)[:, :, 35:223, 32:220]  # pSp's crop of an FFHQ-aligned face.
        x = self.stem(F.adaptive_avg_pool2d(face, 112))
        for stage in self.stages:
            x = stage(x)
        return self.output_layer(x)
