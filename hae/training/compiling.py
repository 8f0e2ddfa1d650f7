"""The parts of a phase that torch.compile may take. They run as written, unless a trainer turns compiling on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import ParamSpec, TypeVar

import torch

from hae.caching import node_cache

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# One function is compiled anew for each shape, and IR-SE-50's units have eight.
MOST_SHAPES = 32

_enabled = ContextVar("compiling", default=False)


def compilable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a function that draws no random numbers, and whose second derivative is never taken."""
    compiled = cache(lambda: torch.compile(function, dynamic=False))

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (compiled() if _enabled.get() else function)(*args, **kwargs)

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
