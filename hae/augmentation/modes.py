"""Apply an edit to a PIL image, and keep its mode."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hae.data.depth import Range, is_deep, range_of
from hae.data.photos import as_frame
from hae.methods.fields import Field, apply_field

# A field, or a new image [3, H, W] from a method that draws one.
Change = Field | Tensor


def changed_pixels(frame: Tensor, change: Change) -> Tensor:
    """[C, H, W] with 1 or 3 channels, and values from 0 to 255, in the same shape and type."""
    if isinstance(change, Field):
        return apply_field(change, as_frame(frame[None]))[: len(frame)]
    return change[: len(frame)].to(frame.dtype)


def _changed(image: Image.Image, change: Change) -> Image.Image:
    """Of grey or RGB."""
    frame = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return Image.fromarray(changed_pixels(frame, change).permute(1, 2, 0).squeeze(2).numpy())


def _moved(band: Image.Image, change: Change) -> Image.Image:
    return _changed(band, change.geometry()) if isinstance(change, Field) else band


def _deep(image: Image.Image, change: Change, levels: Range | None) -> Image.Image:
    (black, white), values = range_of(image, levels), np.asarray(image)
    unit = (white - black) / 255
    made = changed_pixels(torch.from_numpy((values.astype(np.float32) - black) / unit)[None], change)[0].numpy()
    made = made * unit + black
    return Image.frombytes(
        image.mode, image.size, (made if image.mode == "F" else made.round()).astype(values.dtype).tobytes()
    )


def _indexed(image: Image.Image, change: Change) -> Image.Image:
    """In its own palette, with each colour's transparency."""
    colours = Image.frombytes("P", (256, 1), bytes(range(256)))
    colours.putpalette(image.getpalette("RGBA") or [], "RGBA")
    colours.info = image.info
    palette = torch.tensor(np.asarray(colours.convert("RGBA"))[0, : len(image.getpalette() or ()) // 3]).float()
    made = torch.tensor(np.asarray(changed_image(image.convert("RGBA"), change))).flatten(0, 1)
    nearest = torch.cat([torch.cdist(part.float(), palette).argmin(1).byte() for part in made.split(1 << 16)])
    result = image.copy()
    result.frombytes(nearest.numpy().tobytes())
    return result


def changed_image(image: Image.Image, change: Change, levels: Range | None = None) -> Image.Image:
    """Bands that are not grey or RGB, such as alpha and inks, are moved but not relit."""
    if is_deep(image):
        return _deep(image, change, levels)
    if image.mode in ("L", "RGB"):
        return _changed(image, change)
    if image.mode == "P":
        return _indexed(image, change)
    if image.mode == "1":
        return _changed(image.convert("L"), change).convert("1", dither=Image.Dither.NONE)
    if image.mode in ("LA", "RGBA"):
        colours = _changed(image.convert(image.mode[:-1]), change)
        return Image.merge(image.mode, [*colours.split(), _moved(image.getchannel("A"), change)])
    if isinstance(change, Field):
        return Image.merge(image.mode, [_moved(band, change) for band in image.split()])
    return _changed(image.convert("RGB"), change).convert(image.mode)
