"""What every layout is read into: a record for each image."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Literal

Part = Literal["train", "valid", "test"]
Opener = Callable[[str], IO[bytes]]

# Labels that people write for "no label".
PLACEHOLDER = re.compile(r"(?i)-(1|9+|100)(\.0)?|[-?]+|null|none|na|n∕a|unknown|unlabell?ed|tbd|todo")

_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
}


@dataclass(frozen=True)
class Record:
    """An image, which `name` opens. One of the training part lacks a label only where the config allows it."""

    name: str
    label: str | None
    part: Part | None = None


@dataclass(frozen=True)
class Contents:
    """A layout, read.

    Attributes:
        layout: What it is, in words.
        notes: What the user should be told.
        optional_split: Names the split, if it counts only when `data.split` asks for it.
    """

    layout: str
    records: list[Record]
    open: Opener
    notes: list[str] = field(default_factory=list)
    optional_split: str | None = None


def part_named(text: str) -> Part | None:
    """The part that is named by a folder, file or cell such as `Test`, `seg_train` or `validation-0.parquet`."""
    words = re.findall(r"[a-z]+", unicodedata.normalize("NFKC", text).lower())
    parts = {_PARTS[word] for word in words if word in _PARTS}
    return parts.pop() if len(parts) == 1 else None


def class_name(label: object) -> str:
    """A slash would end the class in an id, so it becomes the division slash."""
    return str(label).replace("/", "∕")
