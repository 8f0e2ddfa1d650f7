"""`model.transform`: a torchvision v2 transform."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from hae.augmentation.modes import Change, changed_image, changed_pixels
from hae.augmentation.targets import moved_boxes, moved_mask
from hae.data.images import eight_bits
from hae.data.photos import Photo, as_frame, resize
from hae.data.tensors import checked
from hae.errors import HaeWarning, require
from hae.methods import Edit
from hae.methods.fields import Field, read_points

if TYPE_CHECKING:
    from hae.model import Model

XYXY = tv_tensors.BoundingBoxFormat.XYXY


def _is_target(value: object) -> bool:
    return isinstance(value, tv_tensors.TVTensor) and not isinstance(value, tv_tensors.Image)


class RandomEdit(v2.Transform):
    """A sample's first image chooses the edit. Each image of a batch gets its own."""

    def __init__(self, model: "Model", edit: Edit, p: float) -> None:
        require(isinstance(p, Real) and 0 <= p <= 1, f"p must be between 0 and 1, not {p!r}")
        super().__init__()
        self.model, self.edit, self.p, self.method = model, edit, p, edit.method

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        images = [each for each in flat_inputs if isinstance(each, Image.Image | Tensor) and not _is_target(each)]
        require(images, "the transform needs a PIL image or a tensor: v2.ToImage makes one of an array")
        for each in filter(_is_target, flat_inputs):
            upright_boxes = isinstance(each, tv_tensors.BoundingBoxes) and each.shape[-1] == 4
            require(
                upright_boxes or isinstance(each, tv_tensors.Mask),
                f"the transform moves masks and upright boxes, and not these {type(each).__name__}",
            )

    def _change(self, image: Image.Image | Tensor, targets: list[Tensor]) -> Change | None:
        if torch.rand(()) >= self.p:
            return None
        if isinstance(image, Image.Image):  # As torchvision's own transforms, it ignores an EXIF orientation.
            pixels = v2.functional.pil_to_tensor(eight_bits(image, self.model.range))[None]
        else:
            pixels = (checked(image)[None] + 0.5).byte()
        method, boxes = self.model.method(self.method), any(isinstance(t, tv_tensors.BoundingBoxes) for t in targets)
        photo = Photo(resize(pixels, method.side, method.side).expand(-1, 3, -1, -1), as_frame(pixels))
        draw = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        changes: Iterable[Change] | None = method.fields(photo, 1, draw, self.edit.options, boxes)
        if changes is None and targets:
            kind = "boxes" if boxes else "masks"
            warnings.warn(
                f"{self.method} cannot move {kind}, so such samples stay as they are", HaeWarning, stacklevel=2
            )
            return None
        change = next(iter(changes or method.generate([photo], 1, draw, self.edit.options)))
        return replace(change, fast=True) if isinstance(change, Field) else change

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        targets = list(filter(_is_target, flat_inputs))
        first = next(each for each in flat_inputs if not _is_target(each))
        if isinstance(first, Tensor):
            checked(first)
        batched = isinstance(first, Tensor) and first.ndim > 3
        size = v2.functional.get_size(first)
        for each in flat_inputs:
            require(
                v2.functional.get_size(each) == size, f"a sample's images, masks and boxes must all be of size {size}"
            )
            require(
                not batched or (isinstance(each, Tensor) and len(each) == len(first) and each.ndim > 2),
                f"beside a batch of {len(first) if batched else 1} images, masks must be as many, and boxes cannot be",
            )
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            changes = [self._change(image, targets) for image in (first if batched else [first])]
        return {"changes": changes, "batched": batched}

    def _apply_change(self, value: Tensor, kind: Any, change: Change | None) -> Tensor:
        if change is None:
            return value
        if not _is_target(kind):
            made = changed_pixels(checked(value), change)
            return (made / 255 if value.is_floating_point() else made).to(value).contiguous()
        assert isinstance(change, Field)
        points = read_points(change, *v2.functional.get_size(kind))
        if isinstance(kind, tv_tensors.Mask):
            return moved_mask(value, points)
        moved = moved_boxes(v2.functional.convert_bounding_box_format(value, kind.format, XYXY), points)
        return v2.functional.convert_bounding_box_format(moved, XYXY, kind.format)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        changes = params["changes"]
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            if isinstance(inpt, Image.Image):
                return inpt if changes[0] is None else changed_image(inpt, changes[0], self.model.range)
            plain = inpt.as_subclass(Tensor)
            parts = zip(plain if params["batched"] else [plain], changes, strict=True)
            made = torch.stack([self._apply_change(value, inpt, change) for value, change in parts]).view_as(plain)
        return tv_tensors.wrap(made, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else made
