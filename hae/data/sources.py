"""A folder or a zip with one folder for each class, or a Parquet file."""

import hashlib
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from PIL import Image

from hae.data.images import SUFFIXES, decode_image
from hae.data.parquet import open_parquet
from hae.errors import HaeError, require

Opener = Callable[[str], IO[bytes]]


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", "lost+found") for part in path.parts)


def is_image_name(name: str) -> bool:
    """By its suffix. Hidden files, and the copies that macOS puts in a zip, are not images."""
    path = PurePosixPath(name)
    return path.suffix.lower() in SUFFIXES and not _is_hidden(path)


def image_names(folder: Path) -> list[str]:
    """The images at any depth below `folder`, relative to it."""

    def refuse(error: OSError) -> None:
        """os.walk would pass over a class that cannot be read."""
        require(_is_hidden(Path(error.filename).relative_to(folder)), f"cannot read {error.filename}: {error.strerror}")

    walk = os.walk(folder, onerror=refuse, followlinks=True)
    files = (Path(parent, name) for parent, _, names in walk for name in names)
    return sorted(filter(is_image_name, (file.relative_to(folder).as_posix() for file in files)))


@contextmanager
def open_source(source: Path) -> Iterator[tuple[list[str], Opener]]:
    """The names of the images in a source, and a function that opens one."""
    require(source.exists(), f"no such folder or file: {source}")
    if source.is_dir():
        yield image_names(source), lambda name: (source / name).open("rb")
        return
    if source.suffix.lower() == ".parquet":
        yield open_parquet(source)
        return
    try:
        with zipfile.ZipFile(source) as archive:
            yield list(filter(is_image_name, archive.namelist())), archive.open
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise HaeError(f"{source} is neither a folder, a .parquet file nor a readable zip: {error}") from error


def by_id(source: Path, names: list[str]) -> dict[str, str]:
    """Map each stable id, `class/file`, to its name in the source. Wrapping folders are dropped."""
    require(names, f"no images in {source}")
    parts = {name: PurePosixPath(unicodedata.normalize("NFC", name)).parts for name in names}
    deepest = max(parts.values(), key=len)
    for name in names:
        require(len(parts[name]) > 1, f"{name} in {source} is not inside a class folder")
        require(
            parts[name][:-2] == deepest[:-2],
            f"{source} must hold one folder for each class, side by side, but has both {name} and {'/'.join(deepest)}",
        )
    return dict(sorted(("/".join(parts[name][-2:]), name) for name in names))


def list_ids(source: Path) -> list[str]:
    """Every image's id, in order, with no image opened."""
    with open_source(source) as (names, _):
        return list(by_id(source, names))


def content_digest(source: Path) -> str:
    """The same for a folder and for its zip, wherever they lie."""
    digest = hashlib.sha256()
    with open_source(source) as (names, open_file):
        for image_id, name in by_id(source, names).items():
            with open_file(name) as file:
                digest.update(os.fsencode(image_id) + hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
    return digest.hexdigest()


def read_source(source: Path, size: int) -> Iterator[tuple[str, Image.Image]]:
    with open_source(source) as (names, open_file):
        for image_id, name in by_id(source, names).items():
            with open_file(name) as file:
                yield image_id, decode_image(file, size, f"{name} in {source}")
