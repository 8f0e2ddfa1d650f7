"""Read a checkpoint as dicts and tensors. Nothing that the file names is imported, and none of its code runs."""

import argparse
import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from hae.errors import HaeError, require

ZIP_START = b"PK\x03\x04"
PICKLE_START = b"\x80"
# What `torch.save` wrote before it wrote zips: a pickle of its magic number comes first.
OLD_TORCH_START = pickle.dumps(torch.serialization.MAGIC_NUMBER, 2)
CUT_SHORT = "it is cut short or damaged: download or copy it again"
OTHER_KIND = "it is not a checkpoint of rosinality's StyleGAN2, NVIDIA's StyleGAN2-ADA, pSp or HAE, nor a stage of ours"


def _refusal(name: str) -> HaeError:
    return HaeError(f"it names {name}, which is not plain data: a file that could run code is refused")


def _torch_load(stream: BinaryIO) -> Any:
    """Load with PyTorch's own restricted loader. rosinality's files hold their options as a Namespace."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        # A name that is cut off by the file's end is reported in the same words.
        if named and (stream.read(1) or zipfile.is_zipfile(stream)):
            raise _refusal(named[1]) from None
        raise


class _Record(dict):
    """A stand-in for an object that is a dict, or that nothing reads. It keeps items, and drops all else."""

    def __init__(self, *_: Any) -> None:
        super().__init__()

    def __setstate__(self, _: Any) -> None:
        """Attributes are dropped."""


def _flat_tensor(saved: bytes) -> Tensor:
    storage = _torch_load(io.BytesIO(saved))
    return torch.empty(0, dtype=storage.dtype).set_(storage.untyped())


RECORDS = {
    "builtins.set",
    "collections.OrderedDict",
    "dnnlib.util.EasyDict",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
}
STAND_INS: dict[str, Callable[..., Any]] = {
    # NVIDIA's own function would execute the source that is stored beside the module's attributes.
    "torch_utils.persistence._reconstruct_persistent_obj": lambda record: record["state"],
    "torch.storage._load_from_bytes": _flat_tensor,
    "torch._utils._rebuild_tensor_v2": lambda flat, offset, size, stride, *_: flat.as_strided(size, stride, offset),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


class _NvidiaUnpickler(pickle.Unpickler):
    """An unpickler that gives each listed name a stand-in of ours. A module becomes the dict of its attributes."""

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        require(
            not module.startswith("dnnlib.tflib"),
            "it holds TensorFlow networks: convert it with legacy.py of NVIDIA's stylegan2-ada-pytorch",
        )
        if path in RECORDS:
            return _Record
        if path not in STAND_INS:
            raise _refusal(path)
        return lambda *arguments: STAND_INS[path](*arguments)  # A new function, since a pickle can set attributes.


def _load(stream: BinaryIO) -> Any:
    start = stream.read(64)
    require(start, "it is empty")
    require(not start.lstrip().startswith(b"<"), "it is a web page, which a failed download leaves: download it again")
    require(not start.startswith(b"version https://git-lfs"), "it is a Git LFS pointer: run `git lfs pull`")
    require(start.startswith((ZIP_START, PICKLE_START)), OTHER_KIND)
    if start.startswith(ZIP_START):
        with zipfile.ZipFile(stream) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
        require("data.pkl" in names and "constants.pkl" not in names, OTHER_KIND)  # The second marks TorchScript.
    stream.seek(0)
    return _torch_load(stream) if start.startswith((ZIP_START, OLD_TORCH_START)) else _NvidiaUnpickler(stream).load()


def unpickle(file: Path) -> Any:
    """What `torch.save` or NVIDIA's training wrote. An error's message calls the file "it"."""
    try:
        stream = file.open("rb")
    except OSError as error:
        raise HaeError(f"it cannot be opened ({error.strerror})") from error
    try:
        with stream, warnings.catch_warnings(action="ignore"):  # about old formats, and typed storages
            return _load(stream)
    except HaeError:
        raise
    except Exception as error:  # damaged bytes can raise nearly anything
        raise HaeError(CUT_SHORT) from error
