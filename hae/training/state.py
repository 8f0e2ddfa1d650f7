"""A loop's whole state, and its checkpoint file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from hae.errors import NonFiniteError, require_format

CHECKPOINT_FORMAT = 1

Networks = TypeVar("Networks", bound=nn.Module)


@dataclass
class State(Generic[Networks]):
    """Everything that changes in training. Random numbers derive from the step, and need no saving."""

    networks: Networks
    optimisers: dict[str, torch.optim.Optimizer]
    step: int = 0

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

    def save(self, file: Path, notes: Any = None) -> None:
        """Write one safetensors file. `notes` is any JSON that the caller wants back."""
        header = {"format": CHECKPOINT_FORMAT, "step": self.step, "notes": notes}
        tensors = {key: value.contiguous() for key, value in self.tensors().items()}
        save_file(tensors, file, {"checkpoint": json.dumps(header)})

    def restore(self, file: Path) -> Any:
        """Continue from `save`'s file, and return its notes."""
        with safe_open(file, "pt") as stored:
            header = json.loads((stored.metadata() or {}).get("checkpoint", "{}"))
            require_format(header.get("format"), CHECKPOINT_FORMAT, "the checkpoint")
            tensors = {tuple(key.split("/")): stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
        self.networks.load_state_dict({key[1]: t for key, t in tensors.items() if key[0] == "networks"})
        for name, optimiser in self.optimisers.items():
            parameters = [p for group in optimiser.param_groups for p in group["params"]]
            slots: dict[int, dict[str, torch.Tensor]] = {}
            for key, tensor in tensors.items():
                if key[:2] == ("optimisers", name):
                    like = parameters[int(key[2])]
                    # Fused optimisers walk raw memory, so a moment must be laid out as its weight is.
                    laid_out = torch.empty_like(like).copy_(tensor) if tensor.shape == like.shape else tensor.clone()
                    slots.setdefault(int(key[2]), {})[key[3]] = laid_out
            optimiser.load_state_dict(optimiser.state_dict() | {"state": slots})
        self.step = header["step"]
        return header["notes"]
