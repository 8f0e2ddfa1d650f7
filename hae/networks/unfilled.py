"""Build a network whose weights are about to be loaded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

SCALINGS = (Tensor.mul, Tensor.mul_, Tensor.div)


class _NoInitialValues(TorchFunctionMode):
    """Skips the drawing and scaling of initial weights. On the meta device they import the compiler, in a second."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.randn and not kwargs:
            return torch.empty(*args)
        is_scaling = func in SCALINGS and isinstance(args[1], float | int) and args[0].is_floating_point()
        if (is_scaling or func is Tensor.normal_) and args[0].is_meta:
            return args[0]
        return func(*args, **(kwargs or {}))


@contextmanager
def unfilled() -> Iterator[None]:
    """Tensors that are made inside have shapes and no memory. Load them with `assign=True`."""
    with torch.device("meta"), _NoInitialValues():
        yield
