"""The device, the precision on it, and how tensors reach it."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar, get_args

import torch
from torch import Tensor, nn

from hae.errors import HaeWarning, require

DeviceName = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16"]

Network = TypeVar("Network", bound=nn.Module)

DEVICE_FILES = Path("/dev")
# By the major version of CUDA.
LEAST_DRIVERS = {"12": "525", "13": "580"}


def gpu_fault() -> str | None:
    """Why torch cannot use this machine's NVIDIA GPU. None if it can, or if there is none."""
    usable = torch.cuda.is_available()
    major, minor = torch.cuda.get_device_capability() if usable else (0, 0)
    wheel, cure = f"torch {torch.__version__}", "install a build of torch that fits it, from pytorch.org"
    if usable:
        built = [int(digits) for name in torch.cuda.get_arch_list() if (digits := "".join(filter(str.isdigit, name)))]
        too_old = torch.version.cuda and 10 * major + minor < min(built, default=0)
        return f"{wheel} has no kernels for a GPU of compute capability {major}.{minor}: {cure}" if too_old else None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not any(DEVICE_FILES.glob("nvidia[0-9]*")):
        return None
    if not torch.version.cuda:
        return f"{wheel} is built without CUDA, and this machine has an NVIDIA GPU: {cure}"
    driver = LEAST_DRIVERS.get(torch.version.cuda.partition(".")[0], "of its CUDA version")
    return f"{wheel} cannot start this machine's NVIDIA GPU: it needs driver {driver} or later. Update that, or {cure}"


def choose_device(device: DeviceName | torch.device = "auto") -> torch.device:
    """It also takes one GPU of several, such as `cuda:1`."""
    name, _, number = str(device).partition(":")
    require(
        name in get_args(DeviceName) and (number.isdecimal() or not number),
        f"device must be auto, cpu, cuda or mps, not {device!r}",
    )
    fault = gpu_fault() if name in ("auto", "cuda") else None
    require(not fault or name == "auto", fault or "")
    if fault:
        warnings.warn(f"running on the CPU, as {fault}", HaeWarning, stacklevel=2)
    present = {"cuda": not fault and torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    chosen = next(kind for kind in present if present[kind]) if name == "auto" else name
    require(present.get(chosen), f"device {chosen} is not available on this machine")
    if chosen == "cuda" and number:
        require(int(number) < torch.cuda.device_count(), f"device {device} is not available on this machine")
        return torch.device(chosen, int(number))
    return torch.device(chosen)


def has_bfloat16(device: torch.device) -> bool:
    """Only in hardware: emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From the CPU. A plain copy would make the host wait until the GPU had finished all its queued work."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@cache
def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copied to the device once. Never change it in place."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


@dataclass(frozen=True)
class Compute:
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    bfloat16: bool = False
    compiles: bool = False

    @classmethod
    def choose(
        cls, device: DeviceName | torch.device = "auto", precision: Precision = "auto", compiles: bool = False
    ) -> "Compute":
        chosen = choose_device(device)
        able = has_bfloat16(chosen)
        require(able or precision != "bfloat16", f"this {chosen.type} has no bfloat16: use --precision float32")
        return cls(chosen, able and precision != "float32", compiles)

    @contextmanager
    def training(self) -> Iterator[None]:
        """On CUDA, cuDNN picks its fastest kernels, and with bfloat16 what stays in float32 uses TF32."""
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
        if self.device.type == "cuda":
            matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = self.bfloat16, self.bfloat16, True
        try:
            yield
        finally:
            if self.device.type == "cuda":
                matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before

    def compiled(self, network: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Only for passes that need no second derivative, which `torch.compile` lacks."""
        return torch.compile(network, dynamic=False) if self.compiles else network

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def place(self, *networks: nn.Module) -> None:
        for network in networks:
            network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def frozen(self, network: Network) -> Network:
        """A copy for use under `autocast`, which would otherwise cast the convolutions' weights in every call."""
        if not self.bfloat16:
            return network
        network = copy.deepcopy(network)
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.bfloat16()
        return network
