"""The device, and the precision of the convolutions on it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from hae.errors import require

DeviceName = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16"]


def choose_device(name: DeviceName = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    chosen = next(kind for kind in present if present[kind]) if name == "auto" else name
    require(present.get(chosen), f"device {chosen} is not available on this machine")
    return torch.device(chosen)


def has_bfloat16(device: torch.device) -> bool:
    """Only in hardware: emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Compute:
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    bfloat16: bool = False

    @classmethod
    def choose(cls, device: DeviceName = "auto", precision: Precision = "auto") -> "Compute":
        chosen = choose_device(device)
        able = has_bfloat16(chosen)
        require(able or precision != "bfloat16", f"this {chosen.type} has no bfloat16: use --precision float32")
        return cls(chosen, able and precision != "float32")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def place(self, *networks: nn.Module) -> None:
        for network in networks:
            network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
