"""The interface of a method, and the protocols of what some methods can do besides."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.photos import Photo
from hae.edits.fields import Field
from hae.errors import HaeError
from hae.networks.unfilled import unfilled
from hae.seeding import stream

Options = Mapping[str, Any]
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Neighbourhood:
    """A photo among the seen images, in a method's latent space.

    Attributes:
        seen: The seen images' points [N, dim].
        nearest: The indices of those nearest to the photo.
        pictures: A likeness [3, H, W] of each of these with its distance, if the method can draw one.
        classes: The class of each, if the method knows it.
    """

    seen: Tensor
    nearest: Tensor
    hyperbolic: bool
    pictures: Sequence[tuple[Tensor, float]] = ()
    classes: Sequence[str] = ()


def reference_stream(photos: Sequence[Photo], seed: int) -> torch.Generator:
    """Random numbers that depend only on the references' pixels and the seed."""
    return stream(seed, hashlib.sha256(b"".join(photo.pixels.numpy().tobytes() for photo in photos)).digest())


def in_turn(references: int, n: int, outputs: Callable[[int, int], Iterable[Tensor]]) -> Iterator[Tensor]:
    """n outputs from the references in turn. `outputs` takes a reference's number, and how many it is to give."""
    made = [iter(outputs(first, len(range(first, n, references)))) for first in range(min(n, references))]
    return (next(made[index % references]) for index in range(n))


class Method(nn.Module):
    """A trained method. Its outputs are uint8 images [3, H, W] on the CPU, each of the size of its photo's `unedited`.

    Attributes:
        Config: The frozen dataclass that a model stores for it.
        side: Of the square that its networks read. A photo's `pixels` need be no larger.
        drawn_side: Of its drawings, if it makes them at one size, whatever the model's resolution, and then resizes.
    """

    Config: ClassVar[type]

    def __init__(self, config: Any, resolution: int, weights: Weights) -> None:
        """Build the networks. `weights` gives only the sizes of stored tables: the caller loads it afterwards."""
        super().__init__()
        self.config = config
        self.resolution = resolution
        self.side = resolution
        self.drawn_side: int | None = None

    @classmethod
    def restored(cls, config: Any, resolution: int, weights: Weights, device: torch.device) -> Self:
        """The method with its stored weights, ready to generate."""
        with unfilled():
            method = cls(config, resolution, weights)
        method.load_state_dict({key: value.clone() for key, value in weights.items()}, assign=True)
        Compute(device).place(method.eval().requires_grad_(False))
        return method

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        """n outputs, from references of one class in turn. All random numbers must come from `draw`."""
        raise NotImplementedError


@runtime_checkable
class PixelEditor(Protocol):
    """A method that moves and relights the photo's own pixels. It takes the options `strength` and `mirror`."""

    def fields(
        self, photo: Photo, n: int, draw: torch.Generator, options: Options, boxes: bool = False
    ) -> Iterable[Field]:
        """n edits of one photo, which can be applied to its masks too.

        With `boxes` each must have one layer, so that an object stays in one piece.
        """


@runtime_checkable
class Batched(Protocol):
    """A method that is faster on many references together, as a GPU's networks are."""

    def generate_each(
        self, pixels: Tensor, counts: Sequence[int], draws: Sequence[torch.Generator], options: Options
    ) -> list[Tensor]:
        """For each square of [N, 3, H, W], the outputs [its count, 3, H, W] that `generate` gives with its `draw`."""


@runtime_checkable
class Mixture(Protocol):
    """A method that draws on the other methods of its model."""

    def link(self, methods: Mapping[str, Method]) -> None:
        """Take hold of the model's methods, once they are all loaded."""


@runtime_checkable
class DrawingMixture(Protocol):
    """A pixel editor whose `generate` draws a share of its outputs anew: the option `drawn`. `fields` never does."""

    @property
    def best_drawn_share(self) -> float:
        """The share with which a classifier was most accurate on held-out images."""


@runtime_checkable
class Guidable(Protocol):
    """A method that can adapt to a user's images with no training."""

    def guided_by(self, read: Callable[[], Tensor]) -> Method | None:
        """A copy that has learnt from the images [N, 3, H, W] that `read` gives, or None if it has no use for them."""


@runtime_checkable
class Inverter(Protocol):
    """A method that redraws the reference from a code, and so may lose some of it before any edit."""

    def reconstruct(self, photo: Photo, options: Options) -> Tensor:
        """What it makes of a photo with no edit. The options may say how it inverts."""

    def inversions(self, pixels: Tensor) -> Tensor:
        """The plain inversions [N, 3, H, W], which are its baseline."""

    def codes_by_space(self, pixels: Tensor) -> dict[str, Tensor]:
        """Vectors [N, D] of each latent space whose grouping of the classes is worth scoring."""


@runtime_checkable
class LatentSpace(Protocol):
    """A method whose edits are moves between codes."""

    def points(self, pixels: Tensor) -> Tensor:
        """Images [N, 3, H, W] as points [N, dim], on the CPU."""

    def neighbourhood(self, photo: Photo) -> Neighbourhood:
        """The seen images around a photo, for the explorer."""

    def interpolate(self, start: Photo, end: Photo, count: int, options: Options) -> Iterable[Tensor]:
        """Frames in equal steps, with both ends, at the size of the first."""

    def transfer(self, photo: Photo, start: Photo, end: Photo, strength: float, options: Options) -> Tensor:
        """The photo under the edit that leads from `start` to `end`."""

    def relatives(self, photo: Photo, n: int, seed: int, parent_radius: float, options: Options) -> Iterable[Tensor]:
        """Images of n related classes (the paper's Appendix F)."""


def latent_space(method: Method, action: str) -> LatentSpace:
    """The method, if it has one. `action` says what the user wanted of it."""
    if not isinstance(method, LatentSpace):
        raise HaeError(f"this method cannot {action}: choose another with --method")
    return method


def unedited(method: Method, photo: Photo, options: Options) -> Tensor:
    """What a method makes of a photo with no edit."""
    return method.reconstruct(photo, options) if isinstance(method, Inverter) else photo.unedited
