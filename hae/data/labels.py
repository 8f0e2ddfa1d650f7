"""The label files of two published layouts: Oxford's `imagelabels.mat` and NVIDIA's `dataset.json`."""

import json
import re
from pathlib import PurePosixPath

import numpy as np

from hae.data.files import OXFORD_SPLIT, Files
from hae.data.records import Contents, Part, Record, class_name
from hae.errors import HaeError, NeedsClasses, one_line, require

_OXFORD_PARTS: dict[str, Part] = {"trnid": "train", "valid": "valid", "tstid": "test"}


def _numbers(files: Files, name: str, key: str) -> list[int]:
    from scipy.io import loadmat

    with files.open(name) as file:
        try:
            values = np.ravel(loadmat(file, variable_names=[key])[key])
            return values.astype(np.int64).tolist()
        except Exception as error:  # SciPy raises many kinds for a damaged file.
            raise HaeError(f"{name} in {files.path} holds no numbers under {key!r}: {one_line(error)}") from error


def read_oxford(files: Files, name: str, images: list[str]) -> Contents:
    """The nth label is that of `image_<n>`, so a missing image shifts no other's label."""
    labels = _numbers(files, name, "labels")
    parts = {}
    split = PurePosixPath(name).with_name(OXFORD_SPLIT).as_posix()
    if split in files.names:
        parts = {number: part for key, part in _OXFORD_PARTS.items() for number in _numbers(files, split, key)}
    matches = {image: re.search(r"(?i)(?:^|/)image_(\d+)\.\w+$", image) for image in images}
    numbered = {image: int(match[1]) for image, match in matches.items() if match}
    if not numbered or not 1 <= min(numbered.values()) <= max(numbered.values()) <= len(labels):
        require(
            len(images) == len(labels),
            f"{name} in {files.path} has {len(labels)} labels for {len(images)} images, "
            f"which are not named image_1 to image_{len(labels)}",
        )
        numbered = {image: place for place, image in enumerate(images, 1)}
    records = [Record(image, str(labels[n - 1]), parts.get(n, "train")) for image, n in numbered.items()]
    absent = len(labels) - len(set(numbered.values()))
    notes = [f"{absent} of the {len(labels)} images that {name} labels are missing"] if absent else []
    return Contents(f"Oxford's, with {name}", records, files.open, notes, split if parts else None)


def read_nvidia(files: Files, name: str, unlabelled: bool) -> Contents | None:
    """The images and labels of NVIDIA's JSON file, or None for a file of that name in some other format."""
    with files.open(name) as file:
        try:
            description = json.load(file)
        except (ValueError, RecursionError) as error:
            raise HaeError(f"{name} in {files.path} is not valid JSON: {one_line(error)}") from error
    if not isinstance(description, dict) or "labels" not in description:
        return None
    pairs = description["labels"] or []
    if not (pairs or unlabelled):
        raise NeedsClasses(f"{name} in {files.path} has no labels")
    records = {}
    for pair in pairs if isinstance(pairs, list) else [pairs]:
        require(
            isinstance(pair, list) and list(map(type, pair)) in ([str, int], [str, str]) and pair[1] != "",
            f"{name} in {files.path} must list each label as [path, class number], not as {repr(pair)[:80]}",
        )
        image = (PurePosixPath(name).parent / pair[0].replace("\\", "/")).as_posix()
        records[image] = Record(image, class_name(pair[1]))
    return Contents(f"NVIDIA's, with {name}", list(records.values()), files.open)
