"""A file's tensors under their public names, and their transfer to one of our networks."""

import re
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from hae.errors import HaeError, require

# What DataParallel and torch.compile put before each name.
WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
BINOMIAL = torch.outer(torch.tensor([1.0, 3, 3, 1]), torch.tensor([1.0, 3, 3, 1])) / 64


class Stored:
    """The tensors of one network. `what` is that network's name in messages."""

    def __init__(self, what: str, tensors: Mapping[Any, Any]) -> None:
        self.what = what
        self.tensors = {
            WRAPPERS.sub("", key): t for key, t in tensors.items() if isinstance(key, str) and isinstance(t, Tensor)
        }

    def under(self, what: str, *roots: str) -> "Stored":
        """The tensors whose names begin with one of the roots, which they keep."""
        return Stored(what, {key: t for key, t in self.tensors.items() if key.partition(".")[0] in roots})

    def inside(self, what: str, root: str) -> "Stored":
        """The same for one root, which they lose."""
        return Stored(what, {key.partition(".")[2]: t for key, t in self.under(what, root).tensors.items()})

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def __getitem__(self, name: str) -> Tensor:
        require(name in self, f"its {self.what} has no {name}")
        return self.tensors[name]

    def size(self, name: str, axis: int = 0) -> int:
        shape = self[name].shape
        require(len(shape) > axis and shape[axis], f"its {self.what} has {name} of shape {list(shape)}")
        return shape[axis]

    def series(self, pattern: str, first: int = 0, step: int = 1) -> list[str]:
        """The names that fill `{}` with first, first + step..., up to the first that is absent."""
        last = next(index for index in count(first, step) if pattern.format(index) not in self)
        return [pattern.format(index) for index in range(first, last, step)]

    def transfer(self, build: Callable[[], nn.Module], public_name: Callable[[str], str]) -> dict[str, Tensor]:
        """The state dict of the network that `build` makes. Every stored tensor must have a place in it."""
        with torch.device("meta"):
            wanted = build().state_dict()
        names = {key: public_name(key) for key in wanted}
        weights = {key: self._fitted(names[key], like) for key, like in wanted.items()}
        for name in sorted(self.tensors.keys() - names.values()):
            if not name.endswith((".kernel", ".resample_filter")):
                raise HaeError(f"its {self.what} has {name}, which the standard architecture lacks")
            taps = self[name].float()
            require(
                taps.shape == BINOMIAL.shape and torch.allclose(taps / taps.sum(), BINOMIAL, atol=1e-3),
                f"its {self.what} resamples with another filter than (1, 3, 3, 1), in {name}",
            )
        return weights

    def _fitted(self, name: str, like: Tensor) -> Tensor:
        """A stored tensor in the shape and type of ours. The layouts differ only in axes of length 1."""
        if name.endswith("num_batches_tracked") and name not in self:
            return torch.zeros((), dtype=like.dtype)
        tensor = self[name].detach()
        require(
            tensor.squeeze().shape == like.squeeze().shape,
            f"its {self.what} has {name} of shape {list(tensor.shape)}, where the rest calls for {list(like.shape)}",
        )
        tensor = tensor.to(like.dtype).reshape(like.shape).contiguous()
        require(tensor.isfinite().all(), f"its {self.what} has values in {name} that are not finite")
        return tensor
