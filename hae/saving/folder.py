"""The model folder: config.json and model.safetensors."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save_file
from torch import nn

from hae.data import fingerprints
from hae.errors import require, require_format
from hae.methods import PAPERS_METHOD
from hae.methods.base import Weights
from hae.networks.pretrained import read_weights
from hae.saving.config import MODEL_FORMAT, ModelConfig, from_json, to_json

MODEL_FILES = ("config.json", "model.safetensors")
LARGEST_CONFIG = 64 << 20


def save_weights(network: nn.Module, file: Path) -> None:
    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, file)


def write_model(config: ModelConfig, weights: Mapping[str, Weights], folder: Path) -> None:
    """A tensor's name starts with its method's, except that the paper's have no prefix."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(to_json(config), indent=1))
    named = {f"{name}.{key}": t.contiguous().clone() for name, own in weights.items() for key, t in own.items()}
    save_file({key.removeprefix(f"{PAPERS_METHOD}."): t for key, t in named.items()}, folder / "model.safetensors")


def read_model(folder: Path) -> tuple[ModelConfig, dict[str, Weights]]:
    for name in MODEL_FILES:
        require((folder / name).is_file(), f"{folder} is not a model folder: it has no {name}")
    require((folder / "config.json").stat().st_size <= LARGEST_CONFIG, f"the config.json of {folder} is over 64 MB")
    values = dict(json.loads((folder / "config.json").read_bytes()))
    require_format(version := values.pop("format", None), MODEL_FORMAT, f"the model {folder}")
    config = from_json(values, version)
    weights: dict[str, Weights] = {name: {} for name in (*config.methods, fingerprints.GROUP)}
    for key, tensor in read_weights(folder / "model.safetensors").items():
        # Training leaves no large layer at zero, and a download that broke off does.
        blank = key.endswith("weight") and tensor.ndim > 1 and tensor.numel() > 64 and not tensor.any()
        require(
            tensor.isfinite().all() and not blank,
            f"the model {folder} is damaged: {key} is {'all zeros' if blank else 'not finite'}. Copy it again",
        )
        name, _, rest = key.partition(".")
        name, key = (name, rest) if name in weights else (PAPERS_METHOD, key)
        weights[name][key] = tensor
    return config, weights
