"""Find the image that a spreadsheet's cell names."""

import posixpath
import re
from collections import defaultdict
from functools import cached_property

from hae.data.files import Files, is_image_name, suffix
from hae.data.images import SUFFIXES
from hae.data.records import part_named
from hae.errors import require
from hae.text import file_key

# Label Studio puts a hash before each uploaded file's name.
_UPLOADED = re.compile(r"[0-9a-f]{8}-(.+)")


class ImagePaths:
    """A cell may have been typed on another machine, in another case, or without its folder or suffix."""

    def __init__(self, files: Files, sheet: str) -> None:
        self.files = files
        self.sheet = sheet

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """The images under each ending of their paths, with and without the suffix."""
        images = defaultdict(list)
        for name in filter(is_image_name, self.files.names):
            steps = file_key(name).split("/")
            for first in range(len(steps)):
                ending = "/".join(steps[first:])
                images[ending].append(name)
                images[ending.rpartition(".")[0]].append(name)
        return images

    def matches(self, cell: str) -> list[str]:
        """The files that share the longest ending with the cell, where one of the two paths ends in the other."""
        steps = file_key(cell).replace("\\", "/").removeprefix("./").split("/")
        starts_elsewhere = steps[0] in ("", "..", "~") or steps[0].endswith(":")
        for first in range(len(steps)):
            ending = steps[first:]
            names = self._by_ending.get("/".join(ending), [])
            ending_suffices = first == 0 or (starts_elsewhere and (len(ending) > 1 or len(names) == 1))
            if not ending_suffices:
                names = [name for name in names if len(name.split("/")) == len(ending)]
            if names:
                return names
        uploaded = _UPLOADED.fullmatch(steps[-1])
        return self._by_ending.get(uploaded[1], []) if uploaded and starts_elsewhere else []

    def _relative_to_sheet(self, cell: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.sheet), cell.replace("\\", "/")))

    def is_plain(self, cell: str) -> bool:
        """Whether the cell names an image in a way that can be told without listing the folder."""
        name = self._relative_to_sheet(cell)
        return suffix(cell) in SUFFIXES or any(self.files.has(name + ending) for ending in SUFFIXES)

    def find(self, cell: str, where: str) -> str | None:
        """The name of a cell's image, or None if it is no path. A missing image is later reported as unreadable."""
        name = self._relative_to_sheet(cell)
        has_suffix = suffix(name) in SUFFIXES
        if has_suffix and self.files.has(name):
            return name
        matches = self.matches(cell)
        part = part_named(self.sheet)
        if len(matches) > 1 and part:  # train.csv means train/1.jpg, and not test/1.jpg.
            matches = [match for match in matches if part_named(posixpath.dirname(match)) == part] or matches
        require(len(matches) < 2, f"{where}: {cell!r} may be {' or '.join(matches[:2])}: give its folder too")
        if matches:
            return matches[0]
        return name if has_suffix else None
