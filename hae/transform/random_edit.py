"""`model.transform`: a torchvision v2 transform."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from hae.data.images import eight_bits
from hae.data.photos import Photo, as_frame, resize
from hae.data.rasters import Bands
from hae.data.sizes import require_readable
from hae.data.source_config import Range
from hae.data.tensors import array_range, as_array, as_pil, require_image
from hae.edits.fields import Field
from hae.edits.method import Method, PixelEditor
from hae.edits.options import Edit
from hae.errors import HaeWarning, require
from hae.transform.pixels import Change, edit_array, edit_image, image_range
from hae.transform.targets import MOST_MASK_COLOURS, has_few_colours, move_boxes, move_mask, move_mask_image

XYXY = tv_tensors.BoundingBoxFormat.XYXY

Picture = Image.Image | Tensor


def _is_picture(value: object) -> bool:
    if isinstance(value, tv_tensors.TVTensor):
        return isinstance(value, tv_tensors.Image | tv_tensors.Video)
    return isinstance(value, Picture)


def _looks_like_mask(picture: Picture) -> bool:
    if isinstance(picture, Image.Image):
        return picture.mode == "P" or has_few_colours(picture)
    return len(picture.as_subclass(Tensor).float().unique()) <= MOST_MASK_COLOURS


def _channels(picture: Picture) -> int:
    return v2.functional.get_dimensions(picture)[0]


def _has_only_colours(picture: Picture) -> bool:
    """Whether it has no transparency and no extra band, which a drawing would not match."""
    if isinstance(picture, Image.Image) and picture.has_transparency_data:
        return False
    return _channels(picture) in (1, 3)


def _photos(pictures: list[Picture]) -> list[Picture]:
    """The pictures that are relit, led by the one that chooses the edit. The others are masks or depth maps."""
    if len(pictures) == 1:
        return pictures
    photos = [picture for picture in pictures if not _looks_like_mask(picture)]
    lead = max(photos or pictures, key=_channels)
    alike = [photo for photo in photos if _channels(photo) == _channels(lead) and _kind(photo) == _kind(lead)]
    return [lead, *(photo for photo in alike if photo is not lead)]


def _kind(picture: Picture) -> object:
    return picture.mode if isinstance(picture, Image.Image) else picture.dtype


def _is_batch(picture: Picture) -> bool:
    """[N, C, H, W] is a batch of images, unless it is a Video. [N, T, C, H, W] is a batch of clips."""
    return isinstance(picture, Tensor) and picture.ndim > (4 if isinstance(picture, tv_tensors.Video) else 3)


@dataclass(frozen=True)
class _Editor:
    """Chooses edits. It is no module, so `train()` and `to()` on a pipeline of transforms leave the method alone."""

    method: Method
    edit: Edit
    levels: Range | None

    def _photo(self, picture: Picture) -> Photo:
        """As torchvision's own transforms, it ignores an EXIF orientation. A clip is shown by its middle frame."""
        if isinstance(picture, Tensor):
            frames = picture.reshape(-1, *picture.shape[-3:])
            picture = as_pil(frames[len(frames) // 2], self.levels)
        pixels = v2.functional.pil_to_tensor(eight_bits(picture, image_range(picture, self.levels)))[None]
        square = resize(pixels, self.method.side, self.method.side)
        return Photo(square.expand(-1, 3, -1, -1), as_frame(pixels))

    def choose(self, picture: Picture, carried: str | None) -> Change | None:
        """`carried` names what must move with the picture. None if the method cannot move that."""
        photo = self._photo(picture)
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        drawn = self.edit.options.get("drawn")
        if drawn and not carried and _has_only_colours(picture) and torch.rand((), generator=generator) < drawn:
            return next(iter(self.method.generate([photo], 1, generator, self.edit.options | {"drawn": 1.0})))
        if isinstance(self.method, PixelEditor):
            fields = self.method.fields(photo, 1, generator, self.edit.options, carried == "boxes")
            return replace(next(iter(fields)), fast=True)
        if carried:
            message = f"{self.edit.method} cannot move {carried}, so such samples stay as they are"
            warnings.warn(message, HaeWarning, stacklevel=2)
            return None
        return next(iter(self.method.generate([photo], 1, generator, self.edit.options)))


class RandomEdit(v2.Transform):
    """Edits a sample with probability p. Each item of a batch gets its own edit, and all frames of a clip get one.

    A DataLoader's workers need `method` on the CPU. `levels` are the black and white of deep images.
    """

    def __init__(self, method: Method, edit: Edit, p: float, levels: Range | None = None) -> None:
        require(isinstance(p, Real) and 0 <= p <= 1, f"p must be between 0 and 1, not {p!r}")
        super().__init__()
        self.method = edit.method
        self.p = p
        self._editor = _Editor(method, edit, levels)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        require(
            any(map(_is_picture, flat_inputs)),
            "the transform needs a PIL image or a tensor: v2.ToImage makes one of an array",
        )
        for value in flat_inputs:
            if isinstance(value, tv_tensors.TVTensor) and not _is_picture(value):
                upright_boxes = isinstance(value, tv_tensors.BoundingBoxes) and value.shape[-1] == 4
                require(
                    upright_boxes or isinstance(value, tv_tensors.Mask),
                    f"the transform moves masks and upright boxes, and not these {type(value).__name__}",
                )

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        photos = _photos(list(filter(_is_picture, flat_inputs)))
        for photo in photos:
            if isinstance(photo, Tensor):
                require_image(photo)
            else:
                require_readable(*photo.size)
        lead = photos[0]
        size = v2.functional.get_size(lead)
        batched = _is_batch(lead)
        items = list(lead) if isinstance(lead, Tensor) and batched else [lead]
        for value in flat_inputs:
            require(
                v2.functional.get_size(value) == size, f"a sample's images, masks and boxes must all be of size {size}"
            )
            require(
                not batched or (isinstance(value, Tensor) and len(value) == len(items) and value.ndim > 2),
                f"beside a batch of {len(items)} images, masks must be as many, and boxes cannot be",
            )

        carried = None
        if any(isinstance(value, tv_tensors.BoundingBoxes) for value in flat_inputs):
            carried = "boxes"
        elif len(flat_inputs) > 1:
            carried = "masks or further images"
        elif isinstance(items[0], Tensor) and math.prod(items[0].shape[:-3]) > 1:
            carried = "a video's frames"
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            changes = [self._editor.choose(item, carried) if torch.rand(()) < self.p else None for item in items]
        return {"changes": changes, "batched": batched, "photos": photos}

    def _edit_frames(self, frames: Tensor, change: Change) -> Tensor:
        """[..., C, H, W]."""
        edited = []
        for frame in frames.reshape(-1, *frames.shape[-3:]):
            values = as_array(frame)
            values = edit_array(values, change, Bands.counted(len(frame)), array_range(values, self._editor.levels))
            edited.append(torch.from_numpy(values).permute(2, 0, 1))
        return torch.stack(edited).to(frames).reshape(frames.shape)

    def _edit_item(self, item: Tensor, original: Tensor, is_photo: bool, change: Change | None) -> Tensor:
        """`item` is a plain tensor: all of `original`, or one item of that batch."""
        if change is None:
            return item
        if is_photo:
            return self._edit_frames(item, change)
        assert isinstance(change, Field)
        if not isinstance(original, tv_tensors.BoundingBoxes):
            return move_mask(item, change)
        corners = v2.functional.convert_bounding_box_format(item, original.format, XYXY)
        moved = move_boxes(corners, change, *original.canvas_size)
        return v2.functional.convert_bounding_box_format(moved, XYXY, original.format)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        changes = params["changes"]
        is_photo = any(inpt is photo for photo in params["photos"])
        if isinstance(inpt, Image.Image):
            (change,) = changes
            if change is None:
                return inpt
            with torch.inference_mode(), torch.autocast("cpu", enabled=False):
                return edit_image(inpt, change, self._editor.levels) if is_photo else move_mask_image(inpt, change)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            plain = inpt.as_subclass(Tensor)
            items = plain if params["batched"] else [plain]
            edited = [
                self._edit_item(item, inpt, is_photo, change) for item, change in zip(items, changes, strict=True)
            ]
            result = torch.stack(edited).reshape(plain.shape).contiguous()
        return tv_tensors.wrap(result, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else result
