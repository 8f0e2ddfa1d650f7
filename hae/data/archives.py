"""Zip and tar files. Nothing is unpacked under a member's name, so no name or link can lead outside."""

import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO

from hae.data.files import SIDECARS, Files, is_data_name, is_hidden, require_within_limits, suffix
from hae.errors import HaeError, one_line, require

LARGEST_MEMBER = 2 << 30
LARGEST_CONTENT = 1 << 40
# Images hardly compress. The ratio counts only past the size, so that a few blank bitmaps pass.
HIGHEST_RATIO = 200
RATIO_FROM = 1 << 30

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError)


class _Archive(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._packed = path.stat().st_size
        self._names: set[str] = set()
        self._count = self._bytes = 0

    @property
    def names(self) -> list[str]:
        return sorted(self._names)

    def _admit(self, name: str, size: int) -> None:
        """Hold a member against the limits, by the size that it declares, before any of it is unpacked."""
        self._count = self._count + 1
        self._bytes = self._bytes + size
        require_within_limits(self.path, name, self._count)
        advice = "which is the limit: if you trust it, unpack it and give the folder"
        require(
            size <= LARGEST_MEMBER or not (is_data_name(name) or suffix(name) in SIDECARS),
            f"{name} in {self.path} is over {LARGEST_MEMBER >> 30} GB, {advice}",
        )
        require(self._bytes <= LARGEST_CONTENT, f"{self.path} holds over {LARGEST_CONTENT >> 40} TB, {advice}")
        require(
            self._bytes <= max(RATIO_FROM, HIGHEST_RATIO * self._packed),
            f"{self.path} unpacks to over {HIGHEST_RATIO} times its size, {advice}",
        )
        if not is_hidden(name):
            self._names.add(name)

    @abstractmethod
    def _read(self, name: str) -> bytes: ...

    def has(self, name: str) -> bool:
        return name in self._names

    def open(self, name: str) -> IO[bytes]:
        require(self.has(name), f"no such file in {self.path}: {name}")
        try:
            return io.BytesIO(self._read(name))
        except _DAMAGE as error:
            raise HaeError(f"cannot unpack {name} in {self.path}: {one_line(error)}") from error


class _Zip(_Archive):
    def __init__(self, path: Path, opened: ExitStack) -> None:
        super().__init__(path)
        self._archive = opened.enter_context(zipfile.ZipFile(path))
        self._members = {}
        for member in self._archive.infolist():
            name = member.filename if "/" in member.filename else member.filename.replace("\\", "/")  # PowerShell's
            if not name.endswith("/"):
                require(not (member.flag_bits & 1 and is_data_name(name)), f"{path} needs a password: unpack it first")
                self._admit(name, member.file_size)
                self._members[name] = member

    def _read(self, name: str) -> bytes:
        with self._archive.open(self._members[name]) as file:
            return file.read(self._members[name].file_size)


class _Tar(_Archive):
    """A compressed tar can only be read from its start, so the data is copied once, into one nameless file."""

    def __init__(self, path: Path, opened: ExitStack) -> None:
        super().__init__(path)
        self._copy = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isdir():
                    continue
                name = PurePosixPath(member.name).as_posix()
                self._admit(name, member.size)
                wanted = is_data_name(name) or suffix(name) in SIDECARS
                content = archive.extractfile(member) if member.isfile() and wanted else None
                if content:
                    self._places[name] = self._copy.tell(), member.size
                    shutil.copyfileobj(content, self._copy)
                elif member.islnk():
                    target = PurePosixPath(member.linkname).as_posix()
                    if target in self._places:
                        self._places[name] = self._places[target]

    def _read(self, name: str) -> bytes:
        require(name in self._places, f"{name} in {self.path} is a link or a device, which is not followed")
        start, size = self._places[name]
        self._copy.seek(start)
        return self._copy.read(size)


def open_archive(path: Path, opened: ExitStack) -> Files:
    """The files of a zip or a tar, which stays open as long as `opened` does."""
    try:
        # A tar that ends in a zip would pass for one.
        return (_Tar if tarfile.is_tarfile(path) else _Zip)(path, opened)
    except (*_DAMAGE, UnicodeDecodeError) as error:
        raise HaeError(
            f"{path} is neither a folder, a .csv, .parquet or .npy file, nor a readable zip or tar: {one_line(error)}"
        ) from error
