"""A loop's whole state, and its checkpoint file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from hae.errors import NonFiniteError, require, require_format

CHECKPOINT_FORMAT = 1

Networks = TypeVar("Networks", bound=nn.Module)


@dataclass(frozen=True)
class Best:
    """The networks' state dict at the step with the lowest measurement so far."""

    step: int
    value: float
    weights: dict[str, torch.Tensor]


def write_checkpoint(file: Path, tensors: dict[str, torch.Tensor], header: dict[str, Any]) -> None:
    contiguous = {key: value.contiguous() for key, value in tensors.items()}
    save_file(contiguous, file, {"checkpoint": json.dumps({"format": CHECKPOINT_FORMAT} | header)})


def read_header(file: Path) -> dict[str, Any]:
    """What a checkpoint holds besides tensors."""
    with safe_open(file, "pt") as stored:
        metadata = stored.metadata() or {}
    require("checkpoint" in metadata, "it is no checkpoint: name a stage's outputs in their store, or a model's folder")
    header = json.loads(metadata["checkpoint"])
    require_format(header.get("format"), CHECKPOINT_FORMAT, "the checkpoint")
    return header


def read_group(file: Path, group: str) -> dict[str, torch.Tensor]:
    """A checkpoint's tensors under `networks`, `best` or `optimisers/<name>`, without that prefix."""
    prefix = f"{group}/"
    with safe_open(file, "pt") as stored:
        keys = stored.keys()
        return {key.removeprefix(prefix): stored.get_tensor(key) for key in keys if key.startswith(prefix)}


@dataclass
class State(Generic[Networks]):
    """Everything that changes in training. Random numbers derive from the step, and need no saving."""

    networks: Networks
    optimisers: dict[str, torch.optim.Optimizer]
    step: int = 0
    best: Best | None = None

    def tensors(self) -> dict[str, torch.Tensor]:
        found = {f"networks/{key}": value for key, value in self.networks.state_dict().items()}
        for name, optimiser in self.optimisers.items():
            for index, slots in optimiser.state_dict()["state"].items():
                found |= {f"optimisers/{name}/{index}/{slot}": value for slot, value in slots.items()}
        return found

    def require_finite(self) -> None:
        tensors = self.tensors()
        finite = torch.stack([tensor.isfinite().all() for tensor in tensors.values()]).tolist()
        for key, is_finite in zip(tensors, finite, strict=True):
            if not is_finite:
                raise NonFiniteError(f"{key} is not finite")

    def save(self, file: Path, notes: Any = None, facts: Any = None) -> None:
        """Write one safetensors file. `notes` is any JSON that the caller wants back, and `facts` how it was made."""
        header = {"step": self.step, "notes": notes, "facts": facts}
        tensors = self.tensors()
        if self.best is not None:
            header["best"] = {"step": self.best.step, "value": self.best.value}
            tensors |= {f"best/{key}": value for key, value in self.best.weights.items()}
        write_checkpoint(file, tensors, header)

    def restore(self, file: Path) -> Any:
        """Continue from `save`'s file, and return its notes."""
        header = read_header(file)
        self.networks.load_state_dict(read_group(file, "networks"))
        for name, optimiser in self.optimisers.items():
            parameters = [p for group in optimiser.param_groups for p in group["params"]]
            slots: dict[int, dict[str, torch.Tensor]] = {}
            for key, tensor in read_group(file, f"optimisers/{name}").items():
                index, slot = key.split("/")
                like = parameters[int(index)]
                # Fused optimisers walk raw memory, so a moment must be laid out as its weight is.
                laid_out = torch.empty_like(like).copy_(tensor) if tensor.shape == like.shape else tensor.clone()
                slots.setdefault(int(index), {})[slot] = laid_out
            optimiser.load_state_dict(optimiser.state_dict() | {"state": slots})
        self.step = header["step"]
        self.best = Best(**header["best"], weights=read_group(file, "best")) if "best" in header else None
        return header["notes"]
