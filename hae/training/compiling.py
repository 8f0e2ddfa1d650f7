"""The parts of a phase that torch.compile may take. They run as written, unless a trainer turns compiling on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn

from hae.caching import node_cache

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# One function is compiled anew for each shape, and IR-SE-50's units have eight.
MOST_SHAPES = 32

_enabled = ContextVar("compiling", default=False)
_tracing = ContextVar("tracing", default=False)


def is_compiling() -> bool:
    """As torch's own, but also true while `compilable_with_gradients` traces, when autograd still works as usual."""
    return torch.compiler.is_compiling() or _tracing.get()


def compilable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a function that draws no random numbers, and whose second derivative is never taken."""
    compiled = cache(lambda: torch.compile(function, dynamic=False))

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (compiled() if _enabled.get() else function)(*args, **kwargs)

    return call


def _traced(function: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """The function's operations, those of its backward passes too, as a function that takes no derivative."""
    from torch.fx.experimental.proxy_tensor import make_fx

    token = _tracing.set(True)
    try:
        with torch.autograd.set_multithreading_enabled(False):  # Another thread would not see `_tracing`.
            return make_fx(function)(*args)
    finally:
        _tracing.reset(token)


def compilable_with_gradients(network: nn.Module, function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark a function that draws no random numbers, and returns the gradients that it takes with `autograd.grad`.

    torch.compile allows only one backward pass, and no second derivative. So all passes are traced as one function,
    and that is compiled. Between calls, only the values of the arguments and of the network's weights may change.
    """
    compiled = None

    def call(*args: Any) -> Result:
        nonlocal compiled
        if not _enabled.get():
            return function(*args)
        weights = list(network.parameters())
        if compiled is None:
            traced = _traced(lambda _weights, args: function(*args), weights, args)
            compiled = torch.compile(traced, dynamic=False)
        with torch.no_grad():
            return compiled(weights, args)

    return call


def configure_compiler() -> None:
    """Keep kernels across restarts, unless the user has chosen their folder. torch's own ends with a Slurm job."""
    from torch._inductor import config as inductor
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    if os.environ.get("TORCHINDUCTOR_CACHE_DIR", default_cache_dir()) == default_cache_dir():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(node_cache() / "kernels")
    # By default each of a node's workers would start a process for every core.
    inductor.compile_threads = min(inductor.compile_threads or 1, torch.get_num_threads())


@contextmanager
def compiling() -> Iterator[None]:
    from torch._dynamo import config as dynamo
    from torch._functorch import config as functorch

    token = _enabled.set(True)
    try:
        # By default the backward pass is traced under autocast too, and float32 products fall to bfloat16 there.
        with dynamo.patch(recompile_limit=MOST_SHAPES), functorch.patch(backward_pass_autocast="off"):
            yield
    finally:
        _enabled.reset(token)
