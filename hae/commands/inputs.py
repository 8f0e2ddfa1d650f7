"""The images that a command is given."""

import argparse
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hae.data.sizes import scaled
from hae.errors import HaeWarning, require
from hae.progress import progress
from hae.text import file_key, free_stem, printable

if TYPE_CHECKING:
    from hae.data.photos import Photo
    from hae.edits.method import Method
    from hae.edits.options import Edit
    from hae.model import Model


OUTPUT_NAME = re.compile(r".+-(\d{3,}|inversion|edited)\.png")
# So many whole frames are kept in memory, as an interpolation needs them anyway.
PHOTOS_HELD = 2


def images_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER", help="a folder gives its images at any depth"
    )


def _inputs_in(folder: Path, out: Path | None) -> list[str]:
    """A folder's images, without masks and what an earlier command wrote to `out`."""
    from hae.data.annotations import find_masks, masks_note
    from hae.data.files import Directory, Without, is_image_name
    from hae.data.images import is_output

    def is_earlier_output(path: Path) -> bool:
        in_out = out is not None and path.parent.resolve().is_relative_to(out.resolve())
        return in_out and OUTPUT_NAME.fullmatch(path.name) is not None and is_output(path)

    files = Directory(folder)
    masks = find_masks(files)
    if masks:
        warnings.warn(masks_note(masks), HaeWarning, stacklevel=2)
    names = list(filter(is_image_name, Without(files, set(masks)).names))
    if out is not None and out.resolve() in folder.resolve().parents:
        return names
    return [name for name in names if not is_earlier_output(folder / name)]


def find_images(inputs: Iterable[Path], out: Path | None = None) -> tuple[list[Path], list[str]]:
    """Each image file, and the stem of its outputs. A folder's layout is kept, and a repeated name gets a number."""
    images: list[tuple[Path, Path]] = []
    for path in inputs:
        require(path.exists(), f"no such image or folder: {path}")
        if path.is_dir():
            names = _inputs_in(path, out)
            require(names, f"no images in {path}")
            images += [(path / name, Path(name).with_suffix("")) for name in names]
        else:
            images.append((path, Path(path.stem)))
    stems: dict[str, str] = {}
    for _, wanted in images:
        stem = free_stem(str(wanted), lambda candidate: file_key(candidate) in stems)
        stems[file_key(stem)] = stem
    return [path for path, _ in images], list(stems.values())


def read_photos(model: "Model", paths: Sequence[Path], size: str | None) -> Iterator["Photo"]:
    """The photos, checked first so that a damaged file stops a command before it writes. Many are read again."""
    from hae.data.images import read_whole

    chosen = model.output_size(size)
    reading = progress(paths, "reading", len(paths))
    if chosen == "resolution" or len(paths) <= PHOTOS_HELD:
        return iter([model.photo(path, chosen) for path in reading])
    for path in reading:
        scaled(*read_whole(path, model.range).size, chosen)
    return (model.photo(path, chosen) for path in paths)


def check_inversion(path: Path, photo: "Photo", method: "Method", edit: "Edit", report: bool = False) -> None:
    """Warn if the method loses much of the photo before any edit. With `report`, say how much in any case."""
    from hae.edits.method import unedited
    from hae.metrics.inversion import POOR, inversion_error, loss_in_words

    name = printable(str(path))
    inversion = unedited(method, replace(photo, frame=None), edit.options)
    lost = float(inversion_error(photo.pixels, inversion[None]))
    if lost > POOR:
        print(f"warning: {name} inverts poorly: {loss_in_words(lost)}", file=sys.stderr)
    elif report:
        print(f"{name}: its inversion loses {lost:.0%} of its variance")
