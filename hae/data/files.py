"""The files of a data set by name, and those of a folder on disk."""

import os
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Protocol

from hae.data.images import SUFFIXES
from hae.errors import HaeError, require

DEEPEST = 32
MOST_FILES = 10_000_000
# What systems leave behind, besides names that start with a dot.
JUNK = frozenset(
    {"__MACOSX", "lost+found", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"}
)
SPREADSHEETS = (".csv", ".tsv")
TABLES = (".parquet", ".npy")
# Files that may hold one image's boxes or caption.
SIDECARS = (".txt", ".xml", ".json")
NVIDIA_LABELS = "dataset.json"
OXFORD_LABELS = "imagelabels.mat"
OXFORD_SPLIT = "setid.mat"


def suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part in JUNK for part in PurePosixPath(name).parts)


def is_image_name(name: str) -> bool:
    """Whether the suffix is an image's. Hidden files, and the copies that macOS puts in a zip, are not images."""
    return suffix(name) in SUFFIXES and not is_hidden(name)


def is_data_name(name: str) -> bool:
    """An image, or a file that may hold images or their labels."""
    labels = PurePosixPath(name).name in (NVIDIA_LABELS, OXFORD_LABELS, OXFORD_SPLIT)
    return (labels or suffix(name) in {*SUFFIXES, *SPREADSHEETS, *TABLES}) and not is_hidden(name)


def require_within_limits(source: Path, name: str, count: int) -> None:
    """Refuse a source that is past a limit at `name`, its `count`th file."""
    require(count <= MOST_FILES, f"{source} holds over {MOST_FILES:,} files, which is the limit")
    require(name.count("/") <= DEEPEST, f"{source} has folders over {DEEPEST} deep, which is the limit: {name[:200]}")


class Files(Protocol):
    """A folder or an archive. `names` are sorted, have forward slashes, and leave hidden files out."""

    path: Path

    @property
    def names(self) -> list[str]: ...

    def has(self, name: str) -> bool: ...

    def open(self, name: str) -> IO[bytes]: ...


class Directory:
    """A folder, which is walked only when `names` is read. Links are followed. Names lead out only if `reaching`."""

    def __init__(self, path: Path, reaching: bool = False) -> None:
        self.path = path
        self.reaching = reaching
        self._walked: set[Path] = set()

    @property
    def folders(self) -> set[Path]:
        """Where its folders really lie, with links resolved."""
        return self._walked if self.names else set()

    @cached_property
    def names(self) -> list[str]:
        names: list[str] = []
        for name in self._walk("", ()):
            names.append(name)
            require_within_limits(self.path, name, len(names))
        return sorted(names)

    def _walk(self, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        folder = self.path / prefix
        require_within_limits(self.path, prefix, 0)
        require(folder.resolve() not in above, f"{folder} is a link to a folder that contains it: remove the link")
        self._walked.add(folder.resolve())
        try:
            entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
        except OSError as error:
            raise HaeError(f"cannot read {folder}: {error.strerror}") from error
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(f"{prefix}{entry.name}/", (*above, folder.resolve()))
            else:
                yield prefix + entry.name

    def has(self, name: str) -> bool:
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        return (inside or self.reaching) and os.path.isfile(self.path / name)  # noqa: PTH113, as it never raises

    def open(self, name: str) -> IO[bytes]:
        require(self.has(name), f"no such file in {self.path}: {name}")
        try:
            return (self.path / name).open("rb")
        except OSError as error:
            raise HaeError(f"cannot read {self.path / name}: {error.strerror}") from error


class Without:
    """Files, of which some are not listed."""

    def __init__(self, files: Files, hidden: Collection[str]) -> None:
        self.path = files.path
        self.names = [name for name in files.names if name not in hidden]
        self._files = files

    def has(self, name: str) -> bool:
        return self._files.has(name)

    def open(self, name: str) -> IO[bytes]:
        return self._files.open(name)
