"""How a user's data set is read. This imports neither numpy nor torch, so the command line can read it."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

from hae.errors import require, require_at_least, require_between

# The values of black and white.
Range = tuple[float, float]
Fit = Literal["crop", "pad", "squash"]
HoldOut = Literal["classes", "images", "auto"]
Naming = Literal["parent_folder", "top_folder", "folder_path", "first_underscore", "last_underscore"]
Layout = Literal["auto", "labels", Naming, "first_axis", "none"]
Split = Literal["auto", "classes", "images", "none"]


def require_range(levels: Range | None) -> None:
    require(
        levels is None or (len(levels) == 2 and 0 < levels[1] - levels[0] < math.inf),
        f"range must be the values of black and white, such as [0, 4095], not {levels}",
    )


def require_fit(fit: str) -> None:
    require(fit in get_args(Fit), f"fit must be crop, pad or squash, not {fit!r}")


@dataclass(frozen=True)
class SplitConfig:
    """The class split. Each role gets at least two classes.

    Args:
        unseen_share: Share of the classes drawn as unseen, where --unseen names none.
        validation_share: Share of the other classes held out for tuning.
        rare_below: A class with fewer images is rare: it is never drawn, and never scored.
        hold_out: What is kept from training, to tune and score on: whole classes, or some images of each. auto takes
            images where under 12 classes are left to draw from. Both images and auto use images with no label.
    """

    unseen_share: float = 1 / 6
    validation_share: float = 0.1
    rare_below: int = 20
    hold_out: HoldOut = field(default="classes", kw_only=True)

    def __post_init__(self) -> None:
        require_between(0, 1, unseen_share=self.unseen_share, validation_share=self.validation_share)
        require_at_least(4, rare_below=self.rare_below)
        require(self.hold_out in get_args(HoldOut), f"hold_out must be classes, images or auto, not {self.hold_out!r}")

    @property
    def uses_unlabelled(self) -> bool:
        return self.hold_out != "classes"


@dataclass(frozen=True, kw_only=True)
class SourceConfig(SplitConfig):
    """How --data is read.

    Args:
        layout: What gives an image's class, where that is ambiguous: labels (a label file), parent_folder,
            top_folder, folder_path, first_underscore or last_underscore (its name up to there), first_axis (of an
            array), or none.
        split: What the data's own train, valid and test parts divide: classes or images. none pools them.
        skip_share: Share of the images that may be unreadable. They are named and skipped, and more stop the run.
        label_column: The heading of the classes in a CSV or Parquet file.
        path_column: The heading of the images there.
        range: The values of black and white, such as [0, 4095], in arrays and in images of more than 8 bits.
    """

    layout: Layout = "auto"
    split: Split = "auto"
    skip_share: float = 0.1
    label_column: str | None = None
    path_column: str | None = None
    range: Range | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in (("layout", get_args(Layout)), ("split", get_args(Split))):
            value = getattr(self, name)
            require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")
        require_between(0, 1, skip_share=self.skip_share)
        require_range(self.range)
