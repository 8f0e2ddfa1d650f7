"""How a user's data set is read."""

from dataclasses import dataclass
from typing import Literal, get_args

from hae.data.depth import Range, require_range
from hae.data.splits import SplitConfig
from hae.errors import require, require_between

Naming = Literal["parent_folder", "top_folder", "folder_path", "first_underscore", "last_underscore"]
Layout = Literal["auto", "labels", Naming, "first_axis", "none"]
Split = Literal["auto", "classes", "images", "none"]


@dataclass(frozen=True, kw_only=True)
class SourceConfig(SplitConfig):
    """How --data is read.

    Args:
        layout: What gives an image's class, where that is ambiguous: a label file; the folder that holds it, the top
            one or the whole path of folders; its name up to the first or the last underscore; an array's first axis;
            or none, for images with no labels.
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
