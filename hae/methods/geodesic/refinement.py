"""An inversion that keeps the class: fit the references' W+, and then tune the generator around it.

The second part follows "Pivotal Tuning for Latent-based Editing of Real Images", but leaves the coarse layers as they
are. They place and shape the subject, and once they are tuned to one image an edit changes only its colour.
"""

import copy
import hashlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache, cached
from torch import Tensor

from hae.methods.geodesic.networks.generator import Generator

# The share of the steps that fit W+. The others tune the generator.
W_PLUS_SHARE = 1 / 3
W_PLUS_RATE = 0.03
# A step of Adam changes the image in proportion to the number of layers and to the root of each one's fan-in.
# A layer's learning rate is this value divided by both, which is meant to suit generators of any size.
TUNING_RATE = 4.5
COARSEST_TUNED_SIDE = 16
WARMUP_STEPS = 5
# The learning rates fall to 0 over the last 1 / DECAY_PARTS of the steps.
DECAY_PARTS = 3
# It keeps the logarithm of a perfect fit finite, and is below the error of rounding to 8 bits.
LEAST_ERROR = 1e-5
CACHED_BYTES = 512 << 20


@dataclass(frozen=True)
class Refined:
    """A generator that draws the references from `w_plus` [N, rows, width]."""

    generator: Generator
    w_plus: Tensor


def _error(drawn: Tensor, images: Tensor) -> Tensor:
    """The squared error of the pixels and of neighbours' differences, which keeps edges sharp.

    Each image adds the logarithm of its own error, so that all images weigh alike.
    """
    # Whiter than white is no error. Without that margin, an edit would smudge a white background.
    is_saturated = (images.abs() == 1) & (drawn.detach() * images > 1)
    residual = (drawn - images).masked_fill(is_saturated, 0)
    parts = (residual, residual.diff(dim=2), residual.diff(dim=3))
    squared = torch.stack([part.square().mean((1, 2, 3)) for part in parts]).sum(0)
    return (squared + LEAST_ERROR).log().sum()


def _descend(groups: list[dict[str, Any]], errors: Callable[[], Iterable[Tensor]], steps: int) -> None:
    """Adam on the sum of the errors. Each is differentiated as it comes, so memory holds one batch."""
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / WARMUP_STEPS, DECAY_PARTS * (1 - step / max(steps, 1)))
    )
    for _ in range(steps):
        for error in errors():
            error.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()


@contextmanager
def _with_gradients() -> Iterator[None]:
    """Callers generate under no_grad or inference_mode. A tensor that was made under the second must be cloned."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@_with_gradients()
def fitted_w_plus(generator: Generator, w_plus: Tensor, images: Tensor, steps: int, batch: int) -> Tensor:
    """W+ fitted to the images, in the first part of `steps`. No row depends on the other images, up to rounding."""
    generator = copy.deepcopy(generator)
    codes = [part.clone().requires_grad_() for part in w_plus.split(batch)]

    def errors() -> Iterator[Tensor]:
        for code, targets in zip(codes, images.split(batch), strict=True):
            yield _error(generator(code, lean=True), targets)

    _descend([{"params": codes, "lr": W_PLUS_RATE}], errors, math.ceil(W_PLUS_SHARE * steps))
    return torch.cat(codes).detach()


@_with_gradients()
def tuned_generator(generator: Generator, w_plus: Tensor, images: Tensor, steps: int, batch: int) -> Generator:
    """One copy of the generator, tuned to all of the images in the rest of `steps`."""
    generator = copy.deepcopy(generator)
    w_plus = w_plus.clone()
    layers: list[Any] = [
        conv
        for conv in generator.convs
        if COARSEST_TUNED_SIDE <= conv.get_buffer("noise").shape[-1] <= images.shape[-1]
    ]
    groups = [
        {
            "params": [layer.weight.requires_grad_(), layer.bias.requires_grad_()],
            "lr": TUNING_RATE / (len(layers) * math.sqrt(layer.weight[0].numel())),
        }
        for layer in layers
    ]

    def errors() -> Iterator[Tensor]:
        for code, targets in zip(w_plus.split(batch), images.split(batch), strict=True):
            yield _error(generator(code), targets)

    _descend(groups, errors, steps - math.ceil(W_PLUS_SHARE * steps))
    return generator.requires_grad_(False)


def _cache_key(generator: Generator, w_plus: Tensor, images: Tensor, steps: int, batch: int) -> tuple[Any, ...]:
    """It hashes the weights, so that the variants of a study, which share a generator, share its refinements too."""
    digest = hashlib.sha256()
    for tensor in (*generator.state_dict().values(), w_plus, images):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.digest(), images.device, steps, batch


def _bytes_of(refinement: Refined) -> int:
    return sum(tensor.nbytes for tensor in refinement.generator.state_dict().values())


@cached(LRUCache(CACHED_BYTES, getsizeof=_bytes_of), key=_cache_key, lock=threading.Lock())
def refined(generator: Generator, w_plus: Tensor, images: Tensor, steps: int, batch: int) -> Refined:
    """For images [N, 3, H, W] in [-1, 1], from the encoder's W+. Recent results are kept, as other edits reuse them."""
    w_plus = fitted_w_plus(generator, w_plus, images, steps, batch)
    return Refined(tuned_generator(generator, w_plus, images, steps, batch), w_plus)
