"""The label file of one image: YOLO's or Pascal VOC's boxes, which an edit moves, or text that it leaves true."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass
from xml.etree import ElementTree

import torch
from torch import Tensor

from hae.data.files import suffix
from hae.errors import HaeError

# Headings and keys under which label files give places in an image.
_GEOMETRY = re.compile(
    rb'(?i)"(bbox|box|boxes|points|keypoints|segmentation|polygon|regions|shapes)"\s*:|\bx_?min\b|<(box|polygon|points?)\b'
)
_NUMBER = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?"
_COORDINATES = re.compile(rf"({_NUMBER}[\s,;]+){{3}}{_NUMBER}".encode())
_YOLO_LINE = re.compile(rf"\s*\S+(\s+{_NUMBER}){{4}}\s*")
_VOC_CORNERS = ("xmin", "ymin", "xmax", "ymax")

# From boxes [N, 4] as XYXY in pixels, to where they lie after an edit. One that has left the frame is empty.
MoveBoxes = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Caption:
    content: bytes

    def moved(self, move: MoveBoxes, size: tuple[int, int], image_name: str) -> bytes:
        return self.content


@dataclass(frozen=True)
class YoloBoxes:
    """`boxes` [N, 4] holds centres and sizes, as shares of the image's."""

    classes: list[str]
    boxes: Tensor

    def moved(self, move: MoveBoxes, size: tuple[int, int], image_name: str) -> bytes:
        scale = torch.tensor(size * 2)
        centres, sizes = self.boxes.split(2, 1)
        corners = move(torch.cat([centres - sizes / 2, centres + sizes / 2], 1) * scale) / scale
        low, high = corners.split(2, 1)
        boxes = torch.cat([(low + high) / 2, high - low], 1).tolist()
        lines = [
            f"{name} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for name, (x, y, width, height) in zip(self.classes, boxes, strict=True)
            if width and height
        ]
        return "".join(lines).encode()


@dataclass(frozen=True)
class VocBoxes:
    """`boxes` [N, 4] holds each `bndbox` in order, as XYXY from 0. The file counts pixels from 1, with both ends."""

    root: ElementTree.Element
    boxes: Tensor

    def moved(self, move: MoveBoxes, size: tuple[int, int], image_name: str) -> bytes:
        root = copy.deepcopy(self.root)
        parents = {child: parent for parent in root.iter() for child in parent}
        for element, box in zip(list(root.iter("bndbox")), move(self.boxes).tolist(), strict=True):
            left, top, right, bottom = box
            for corner, value in zip(_VOC_CORNERS, (left + 1, top + 1, right, bottom), strict=True):
                element.findall(corner)[0].text = str(value)
            if right <= left or bottom <= top:
                owner = parents[element]
                parents.get(owner, owner).remove(owner if owner in parents else element)
        for element in root.findall("filename") + root.findall("path"):
            element.text = image_name
        return ElementTree.tostring(root, "utf-8")


LabelFile = Caption | YoloBoxes | VocBoxes


def _yolo(content: bytes) -> YoloBoxes | None:
    lines = [line for line in content.decode("utf-8-sig").splitlines() if line.strip()]
    if not all(map(_YOLO_LINE.fullmatch, lines)):
        return None
    rows = [line.split() for line in lines]
    boxes = torch.tensor([list(map(float, row[1:])) for row in rows])
    return YoloBoxes([row[0] for row in rows], boxes) if boxes.max() <= 1.01 else None


def _voc(content: bytes) -> VocBoxes | None:
    root = ElementTree.fromstring(content)
    corners = [[float(box.findtext(corner, "")) for corner in _VOC_CORNERS] for box in root.iter("bndbox")]
    if not corners or re.search(rb"<(polygon|points?|robndbox)\b", content):
        return None
    return VocBoxes(root, torch.tensor(corners).round().long() - torch.tensor([1, 1, 0, 0]))


def gives_places(name: str, content: bytes) -> bool:
    return bool(_GEOMETRY.search(content) or (suffix(name) == ".txt" and _COORDINATES.search(content)))


def read_label_file(name: str, content: bytes) -> LabelFile:
    """Refuses a file that gives places in any other form."""
    kind = suffix(name)
    if not gives_places(name, content):
        return Caption(content)
    try:
        boxes = _yolo(content) if kind == ".txt" else _voc(content) if kind == ".xml" else None
    except (ValueError, ElementTree.ParseError):
        boxes = None
    if boxes is None:
        raise cannot_carry(name)
    return boxes


def cannot_carry(name: str) -> HaeError:
    return HaeError(
        f"the annotations in {name} cannot be moved with the pixels, as masks and YOLO's or VOC's boxes can: "
        "convert them, or pass --no-annotations to leave them out"
    )
