"""The model folder: config.json and model.safetensors."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from hae import legacy
from hae.data import fingerprints
from hae.edits.method import Weights
from hae.errors import require, require_format
from hae.networks.pretrained import read_weights
from hae.saving.config import MODEL_FORMAT, ModelConfig, from_json, to_json

MODEL_FILES = ("config.json", "model.safetensors")
LARGEST_CONFIG = 64 << 20
# The key in the metadata of model.safetensors.
CHECKSUM = "sha256"


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_model(config: ModelConfig, weights: Mapping[str, Weights], folder: Path) -> None:
    """Write a new model folder."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(to_json(config), indent=1))
    tensors = {
        legacy.stored_tensor_name(group, key): tensor.contiguous().clone()
        for group, state in weights.items()
        for key, tensor in state.items()
    }
    save_file(tensors, folder / "model.safetensors", {CHECKSUM: _checksum(tensors)})


def _visible_damage(name: str, tensor: Tensor, has_checksum: bool) -> str | None:
    """What is wrong with a tensor. Training leaves no large layer at zero, and a download that broke off does."""
    if not tensor.isfinite().all():
        return "is not finite"
    if name.endswith("weight") and tensor.ndim > 1 and tensor.numel() > 64 and not tensor.any():
        return "is all zeros"
    if not has_checksum and legacy.has_hole(name, tensor):
        return "is partly zeros"
    return None


def _read_tensors(folder: Path) -> dict[str, Tensor]:
    file = folder / "model.safetensors"
    tensors = read_weights(file)
    with safe_open(file, "pt") as stored:
        checksum = (stored.metadata() or {}).get(CHECKSUM)
    for name, tensor in tensors.items():
        damage = _visible_damage(name, tensor, checksum is not None)
        require(damage is None, f"the model {folder} is damaged: {name} {damage}. Copy it again")
    require(
        checksum is None or checksum == _checksum(tensors),
        f"the model {folder} is damaged: its weights do not match their checksum. Copy it again",
    )
    return tensors


def read_model(folder: Path) -> tuple[ModelConfig, dict[str, Weights]]:
    for name in MODEL_FILES:
        require((folder / name).is_file(), f"{folder} is not a model folder: it has no {name}")
    require((folder / "config.json").stat().st_size <= LARGEST_CONFIG, f"the config.json of {folder} is over 64 MB")
    values = dict(json.loads((folder / "config.json").read_bytes()))
    version = values.pop("format", None)
    require_format(version, MODEL_FORMAT, f"the model {folder}")
    config = from_json(values, version)
    weights: dict[str, Weights] = {group: {} for group in (*config.methods, fingerprints.GROUP)}
    for name, tensor in _read_tensors(folder).items():
        group, key = legacy.split_tensor_name(name, weights)
        weights[group][key] = tensor
    return config, weights
