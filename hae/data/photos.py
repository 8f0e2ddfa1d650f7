"""A user's image, as a method receives it."""

import warnings
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from hae.data.images import Fit, fit_image, to_pixels, upright
from hae.data.sizes import Size, scaled
from hae.errors import HaeWarning


def resize(pixels: Tensor, height: int, width: int) -> Tensor:
    """uint8 [N, C, H, W], with antialiasing."""
    if pixels.shape[2:] == (height, width):
        return pixels
    return F.interpolate(pixels, (height, width), mode="bicubic", antialias=True)


def as_frame(pixels: Tensor) -> Tensor:
    """An image as a frame [1, C, H, W], with one channel if all are equal."""
    # A few pixels settle it for most colour photos.
    grey = all(torch.equal(sample[:, :-1], sample[:, 1:]) for sample in (pixels[..., ::16, ::16], pixels))
    return pixels[:, :1].contiguous() if grey else pixels


def whole_frame(image: Image.Image, size: Size) -> Image.Image:
    """An upright image, at the size of its outputs."""
    sides = scaled(*image.size, size)
    return image if sides == image.size else image.resize(sides, Image.Resampling.LANCZOS)


@dataclass(frozen=True)
class Photo:
    """A reference image as the methods take it. Both tensors are uint8.

    Attributes:
        pixels: The square [1, 3, H, W] that the networks read.
        frame: The whole image at the size of its outputs, [1, C, H, W], where C is 1 if it is grey. `pixels` then
            shows the whole image too, stretched. With no frame, the outputs are like `pixels`.
    """

    pixels: Tensor
    frame: Tensor | None = None

    @classmethod
    def of(cls, image: Image.Image, resolution: int, fit: Fit, size: Size) -> "Photo":
        if size == "resolution":
            return cls(to_pixels([fit_image(image, resolution, fit)]))
        image = upright(image)
        whole = whole_frame(image, size)
        frame = to_pixels([whole if whole.mode == "RGB" else whole.convert("RGB")])
        return cls(to_pixels([fit_image(image, resolution, "squash")]), as_frame(frame))

    @property
    def source(self) -> Tensor:
        """The pixels [1, C, H, W] that edits read, at the size of the outputs."""
        return self.pixels if self.frame is None else self.frame

    @property
    def unedited(self) -> Tensor:
        """The same as [3, H, W]."""
        return self.source[0].expand(3, -1, -1)

    @property
    def extent(self) -> tuple[float, float]:
        """The photo's width and height over its shorter side."""
        height, width = self.source.shape[2:]
        return width / min(width, height), height / min(width, height)

    def stretched_to(self, other: "Photo") -> "Photo":
        return self if self.frame is None else replace(self, frame=resize(self.frame, *other.unedited.shape[1:]))

    def conform(self, drawn: Tensor) -> Tensor:
        """Give an image [3, h, w], which a generator drew at its own size, this photo's size and greyness."""
        if self.frame is None:
            return drawn
        if drawn.shape[1:] != self.frame.shape[2:]:
            message = f"this method draws at {drawn.shape[-1]} px, so its outputs are resized and gain no detail"
            warnings.warn(message, HaeWarning, stacklevel=2)
        drawn = drawn.float().mean(0, keepdim=True).round().byte() if self.frame.shape[1] == 1 else drawn
        return resize(drawn[None], *self.frame.shape[2:])[0].expand(3, -1, -1)


def as_photos(pixels: Tensor) -> list[Photo]:
    """Photos of images [N, 3, H, W] that have the model's resolution already."""
    return [Photo(image) for image in pixels.split(1)]
