"""A user's image, as a method receives it."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Photo:
    """`pixels` is the square [1, 3, H, W] that the networks read, in uint8."""

    pixels: Tensor


def as_photos(pixels: Tensor) -> list[Photo]:
    """From images [N, 3, H, W] that have the model's resolution already."""
    return [Photo(each) for each in pixels.split(1)]
