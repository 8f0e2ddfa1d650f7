"""Apply an edit to an array or a PIL image, and keep its type, bands and mode."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hae.data.depth import BYTES, editing_range, is_deep, own_range
from hae.data.photos import as_frame
from hae.data.rasters import Bands
from hae.data.source_config import Range
from hae.edits.fields import Field, apply_field
from hae.errors import HaeError
from hae.transform.targets import has_few_colours, move_mask_image, move_values

# A field, or a new image [3, H, W] from a method that draws one.
Change = Field | Tensor

PIXELS_PER_PALETTE_SEARCH = 1 << 16


def _edit_colours(values: np.ndarray, change: Change, levels: Range) -> np.ndarray:
    """[H, W, 1 or 3] of any type, whose black and white are `levels`."""
    black, white = levels
    unit = (white - black) / 255
    is_bytes = values.dtype == np.uint8
    scaled = values.copy() if is_bytes else (values.astype(np.float32) - black) / unit
    frame = torch.from_numpy(scaled).permute(2, 0, 1)
    image = apply_field(change, as_frame(frame[None])) if isinstance(change, Field) else change
    edited = image[: len(frame)].permute(1, 2, 0).numpy()
    if is_bytes:
        return edited
    edited = edited.astype(np.float32) * unit + black
    return (edited if values.dtype.kind == "f" else edited.round()).astype(values.dtype)


def _move_bands(values: np.ndarray, field: Field) -> np.ndarray:
    """[H, W, C], resampled and not relit."""
    geometry = field.geometry()
    bands = np.split(values, values.shape[2], axis=2)
    return np.dstack([_edit_colours(band, geometry, own_range(band)) for band in bands])


def _spread_visible_colours(colours: np.ndarray, transparent: np.ndarray) -> np.ndarray:
    """Each transparent pixel gets the nearest visible colour, so that resampling leaves no fringe of a hidden one."""
    if transparent.all() or not transparent.any():
        return colours
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(transparent, return_distances=False, return_indices=True)
    return colours[rows, columns]


def edit_array(values: np.ndarray, change: Change, bands: Bands, levels: Range) -> np.ndarray:
    """[H, W, C] of any type. With data bands nothing is relit, as that would change the ratios between bands."""
    if bands.data:
        if not isinstance(change, Field):
            raise HaeError(f"this method draws colours, and cannot carry {bands.count} bands: choose a pixel method")
        return _move_bands(values, change)
    if not bands.alpha:
        return _edit_colours(values, change, levels)

    colours = values[..., : bands.colours]
    alpha = values[..., bands.colours :]
    edited = _edit_colours(_spread_visible_colours(colours, alpha[..., 0] == 0), change, levels)
    if isinstance(change, Field):
        alpha = _move_bands(alpha, change)
        if not alpha.all():  # Loaders that drop alpha show the hidden colours, which must look as in the real file.
            edited = np.where(alpha == 0, move_values(colours, change), edited)
    return np.dstack([edited, alpha])


def _with_values(image: Image.Image, values: np.ndarray) -> Image.Image:
    result = image.copy()
    result.frombytes(values.tobytes())
    return result


def _edit_keyed(values: np.ndarray, key: np.ndarray, change: Change, levels: Range) -> np.ndarray:
    """For an image in which one colour, `key`, stands for transparency."""
    opaque = (values != key).any(2, keepdims=True).astype(values.dtype)
    edited = edit_array(np.dstack([values, 255 * opaque]), change, Bands(values.shape[2], alpha=True), levels)
    colours = edited[..., :-1]
    visible = np.where((colours == key).all(2, keepdims=True), key ^ 1, colours)
    return np.where(edited[..., -1:] < 128, key, visible)


def _nearest_rows(colours: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """For each of [N, C], the index of the nearest row of the palette."""
    rows = torch.tensor(palette).float()
    parts = torch.tensor(colours).split(PIXELS_PER_PALETTE_SEARCH)
    return torch.cat([torch.cdist(part.float(), rows).argmin(1) for part in parts]).numpy()


def _edit_indexed(image: Image.Image, change: Change) -> Image.Image:
    """Modes P and PA. The result has only palette entries that the image uses."""
    if isinstance(change, Field) and has_few_colours(image):  # Relit, one of a few colours could turn into another.
        return move_mask_image(image, change)
    rgba = np.asarray(image.copy().convert("RGBA"))  # Converting writes the transparency into the source's palette.
    edited = edit_array(rgba, change, Bands(3, alpha=True), BYTES).reshape(-1, 4)
    indices, first_pixels = np.unique(np.atleast_3d(np.asarray(image))[..., 0], return_index=True)
    palette = rgba.reshape(-1, 4)[first_pixels]
    if image.mode == "PA":
        chosen = indices[_nearest_rows(edited[:, :3], palette[:, :3])]
        return _with_values(image, np.stack([chosen, edited[:, 3]], 1))
    alpha_first = np.array([1, 1, 1, 16], np.float32)
    return _with_values(image, indices[_nearest_rows(edited * alpha_first, palette * alpha_first)])


def image_range(image: Image.Image, given: Range | None) -> Range:
    """The black and white under which a PIL image is edited."""
    return editing_range(np.asarray(image), given) if is_deep(image) else BYTES


def edit_image(image: Image.Image, change: Change, levels: Range | None = None) -> Image.Image:
    """`levels` are a deep image's black and white. Inks and Lab bands are moved, and not relit."""
    if image.mode in ("P", "PA"):
        return _edit_indexed(image, change)
    if image.mode == "1":
        return edit_image(image.convert("L"), change).convert("1", dither=Image.Dither.NONE)
    if image.mode not in ("L", "LA", "RGB", "RGBA") and not is_deep(image):
        if isinstance(change, Field):
            return Image.merge(image.mode, [edit_image(band, change.geometry()) for band in image.split()])
        return edit_image(image.convert("RGB"), change).convert(image.mode)

    values = np.atleast_3d(np.asarray(image))
    levels = image_range(image, levels)
    if "transparency" in image.info and not image.mode.endswith("A"):
        key = np.array(image.info["transparency"]).astype(values.dtype)
        return _with_values(image, _edit_keyed(values, key, change, levels).astype(values.dtype))
    edited = edit_array(values, change, Bands.counted(values.shape[2]), levels)
    return _with_values(image, edited.astype(values.dtype, copy=False))
