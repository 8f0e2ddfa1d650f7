"""Convolutions whose second derivative is cheap, for the R1 and path-length penalties.

Autograd's own finds the weights' gradient by a convolution whose kernel is a whole feature map.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_penalised = ContextVar("penalised", default=False)


@contextmanager
def penalised() -> Iterator[None]:
    """For a forward pass whose slope by its input is to be penalised. That slope is all that `create_graph` gives."""
    token = _penalised.set(True)
    try:
        yield
    finally:
        _penalised.reset(token)


def _plain(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, transposed: bool, extra: int, groups: int
) -> Tensor:
    return torch.convolution(x, weight, bias, [stride] * 2, [padding] * 2, [1, 1], transposed, [extra] * 2, groups)


class _Penalised(torch.autograd.Function):
    """The slope by the input is itself an ordinary convolution, so a penalty on it needs only first derivatives."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, *options: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.options = options
        return _plain(x, weight, None, *options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        stride, padding, transposed, extra, groups = ctx.options
        of_options = [None] * len(ctx.options)
        if torch.is_grad_enabled():
            unread = 0 if transposed else (x.shape[-1] + 2 * padding - weight.shape[-1]) % stride
            return _plain(grad, weight, None, stride, padding, not transposed, unread, groups), None, *of_options
        wanted = [*ctx.needs_input_grad[:2], False]
        of_x, of_weight, _ = torch.ops.aten.convolution_backward(
            grad, x, weight, None, [stride] * 2, [padding] * 2, [1, 1], transposed, [extra] * 2, groups, wanted
        )
        return of_x, of_weight, *of_options


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    transposed: bool = False,
    output_padding: int = 0,
    groups: int = 1,
) -> Tensor:
    """As `conv2d` or `conv_transpose2d`, for square maps."""
    if torch.is_autocast_enabled(x.device.type):
        x = x.bfloat16()
        weight = weight.bfloat16()
        bias = None if bias is None else bias.bfloat16()
    options = stride, padding, transposed, output_padding, groups
    if torch.compiler.is_compiling() or not _penalised.get():
        return _plain(x, weight, bias, *options)
    y = _Penalised.apply(x, weight, *options)
    return y if bias is None else y + bias[:, None, None]
