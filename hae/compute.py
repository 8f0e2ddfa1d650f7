"""The device, and the precision on it."""

import copy
import os
import warnings
from collections.abc import Iterator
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
    wheel = f"torch {torch.__version__}"
    cure = "install a build of torch that fits it, from pytorch.org"
    if usable:
        architectures = ["".join(filter(str.isdigit, name)) for name in torch.cuda.get_arch_list()]
        built = [int(digits) for digits in architectures if digits]
        too_old = torch.version.cuda and 10 * major + minor < min(built, default=0)
        return f"{wheel} has no kernels for a GPU of compute capability {major}.{minor}: {cure}" if too_old else None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not any(DEVICE_FILES.glob("nvidia[0-9]*")):
        return None
    if not torch.version.cuda:
        return f"{wheel} is built without CUDA, and this machine has an NVIDIA GPU: {cure}"
    driver = LEAST_DRIVERS.get(torch.version.cuda.partition(".")[0], "of its CUDA version")
    return f"{wheel} cannot start this machine's NVIDIA GPU: it needs driver {driver} or later. Update that, or {cure}"


def choose_device(device: DeviceName | torch.device = "auto") -> torch.device:
    """The named device, or the best one present. A name may pick one GPU of several, such as `cuda:1`."""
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
    """Whether the device has bfloat16 in hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def _kept_constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Values that are copied to the device only once, as a graph can hold no such copy. Never change them in place."""
    if torch.compiler.is_compiling():
        return torch.tensor(values, dtype=dtype, device=device)
    return _kept_constant(values, dtype, device)


@dataclass(frozen=True)
class Compute:
    """How work is done. None of it is part of a stage's key.

    Attributes:
        compiles: Whether training is compiled and, on CUDA, captured as graphs. None leaves it to the stage's length.
        largest_pass: The most images that may pass through the networks together, once more have not fitted.
        compiler_failed: Set once a compiled phase has failed. Graphs are then made of the plain one.
    """

    device: torch.device = torch.device("cpu")  # noqa: RUF009
    bfloat16: bool = False
    compiles: bool | None = None
    largest_pass: int | None = None
    compiler_failed: bool = False

    @classmethod
    def choose(
        cls, device: DeviceName | torch.device = "auto", precision: Precision = "auto", compiles: bool | None = None
    ) -> "Compute":
        chosen = choose_device(device)
        able = has_bfloat16(chosen)
        require(able or precision != "bfloat16", f"this {chosen.type} has no bfloat16: use --precision float32")
        return cls(chosen, able and precision != "float32", compiles)

    @contextmanager
    def training(self, search: bool) -> Iterator[None]:
        """On CUDA with bfloat16, what stays in float32 uses TF32. With `search`, cuDNN times its kernels first."""
        if self.device.type != "cuda":
            yield
            return
        matmul = torch.backends.cuda.matmul
        cudnn = torch.backends.cudnn
        before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
        matmul.allow_tf32 = cudnn.allow_tf32 = self.bfloat16
        cudnn.benchmark = search
        try:
            yield
        finally:
            matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before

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
