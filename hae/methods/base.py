"""The interface of a method. Only the constructor and `generate` are required."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from hae.data.photos import Photo
from hae.errors import HaeError
from hae.methods.fields import Field
from hae.seeding import stream

if TYPE_CHECKING:
    from hae.bench.workloads import Benchmark, BenchSetup
    from hae.data.dataset import Dataset
    from hae.figures.sections import Section
    from hae.recipes.recipe import Recipe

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
    """

    Config: ClassVar[type]

    def __init__(self, config: Any, resolution: int, weights: Weights) -> None:
        """Build the networks. `weights` gives only the sizes of stored tables: the caller loads it afterwards."""
        super().__init__()
        self.config, self.resolution, self.side = config, resolution, resolution

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        """n outputs, from references of one class in turn. All random numbers must come from `draw`."""
        raise NotImplementedError

    def fields(
        self, photo: Photo, n: int, draw: torch.Generator, options: Options, boxes: bool = False
    ) -> Iterable[Field] | None:
        """n edits of one photo, which can be applied to its masks too. None if it does not edit pixels.

        With `boxes` each must have one layer, so that an object stays in one piece.
        """
        return None

    def link(self, methods: Mapping[str, "Method"]) -> None:
        """It is shown all the methods of its model, once they are loaded."""

    def guided_by(self, read: Callable[[], Tensor]) -> "Method | None":
        """If it has had no training: a copy that has learnt from the images [N, 3, H, W] that `read` gives."""
        return None

    def spans(self, options: Options) -> dict[str, tuple[float, float]]:
        """The range in which an option has an effect, where that is narrower than it declares."""
        return {}

    def reconstruct(self, photo: Photo) -> Tensor:
        """What it makes of a photo with no edit."""
        return photo.unedited

    def inversions(self, pixels: Tensor) -> Tensor:
        """The plain inversions [N, 3, H, W], if it declares that it inverts."""
        raise NotImplementedError

    def interpolate(self, start: Photo, end: Photo, count: int, options: Options) -> Iterable[Tensor]:
        """Frames in equal steps, with both ends, at the size of the first."""
        raise HaeError("this method cannot interpolate: choose another with --method")

    def transfer(self, photo: Photo, start: Photo, end: Photo, strength: float, options: Options) -> Tensor:
        """The photo under the edit that leads from `start` to `end`."""
        raise HaeError("this method cannot carry an edit to another image: choose another with --method")

    def relatives(self, photo: Photo, n: int, seed: int, parent_radius: float, options: Options) -> Iterable[Tensor]:
        """Images of n related classes (the paper's Appendix F)."""
        raise HaeError("this method cannot make related classes: choose another with --method")

    def neighbourhood(self, photo: Photo) -> Neighbourhood | None:
        """For the explorer, if it has a latent space."""
        return None

    def points(self, pixels: Tensor) -> Tensor:
        """Images [N, 3, H, W] as points [N, dim] of that space, on the CPU."""
        raise NotImplementedError

    def codes_by_space(self, pixels: Tensor) -> dict[str, Tensor]:
        """Vectors [N, D] of each latent space whose grouping of the classes is worth scoring."""
        return {}

    def sections(self, data: "Dataset", recipe: "Recipe", findings: Mapping[str, Any]) -> list["Section"]:
        """Its own figures for the report. `findings` is what its stages have put in metrics.json."""
        return []

    @classmethod
    def check(cls, recipe: "Recipe") -> None:
        """Raise if its sections of the recipe do not fit together."""

    @classmethod
    def benchmarks(cls) -> dict[str, "Benchmark"]:
        """Its own rows of `hae bench`."""
        return {}

    @classmethod
    def untrained(cls, setup: "BenchSetup") -> tuple[Any, Weights]:
        """A config and random weights, on which `hae bench` times `generate`."""
        raise HaeError("this method has no benchmark")
