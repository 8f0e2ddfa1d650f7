"""Which layout a folder or file is in."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import cast, get_args

from hae.data.archives import open_archive
from hae.data.arrays import read_array
from hae.data.files import (
    NVIDIA_LABELS,
    OXFORD_LABELS,
    SPREADSHEETS,
    TABLES,
    Directory,
    Files,
    is_data_name,
    is_image_name,
    suffix,
)
from hae.data.labels import read_nvidia, read_oxford
from hae.data.names import FOLDERS, NO_LABELS, by_names, by_part
from hae.data.parquet import read_parquet
from hae.data.records import Contents, Part, Record, part_named
from hae.data.source_config import Naming, SourceConfig
from hae.data.spreadsheet import read_spreadsheet
from hae.errors import HaeError, NeedsClasses, require
from hae.text import some

_NVIDIA_NAME = re.compile(r"(.*/)?\d{5}/img\d+\.\w+")
# A competition's form for answers, whose labels are placeholders.
_SUBMISSION = re.compile(r"(?i)submission[^/]*$")
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar")


def _tables(files: Files, names: list[str], config: SourceConfig) -> Contents:
    if all(suffix(name) == ".parquet" for name in names):
        return read_parquet(files, names, config)
    require(len(names) == 1, f"{files.path} holds several data sets ({some(names)}): give the path of one")
    return read_array(files, names[0], config)


def _with_folder_split(contents: Contents) -> Contents:
    """Labels that come with no split of their own take that of the images' folders."""
    if not contents.records or any(record.part for record in contents.records):
        return contents
    parts = {name: part for part, names in by_part([r.name for r in contents.records]).items() for name in names}
    return replace(contents, records=[replace(record, part=parts.get(record.name)) for record in contents.records])


def _label_file(files: Files, name: str, images: list[str], config: SourceConfig) -> Contents | None:
    if suffix(name) in SPREADSHEETS:
        return read_spreadsheet(files, name, config)
    if PurePosixPath(name).name == OXFORD_LABELS:
        return read_oxford(files, name, images)
    return read_nvidia(files, name, config.uses_unlabelled) if PurePosixPath(name).name == NVIDIA_LABELS else None


def _joined(files: Files, label_files: dict[str, Contents]) -> Contents:
    """Label files that are each named after a part."""
    parts = {name: part_named(name) for name in label_files}
    require(
        None not in parts.values() and len(set(parts.values())) == len(label_files),
        f"{files.path} has several label files ({some(label_files)}): give the path of one CSV, or remove the others",
    )
    records = [
        replace(record, part=record.part or parts[name])
        for name, contents in label_files.items()
        for record in contents.records
    ]
    notes = [note for contents in label_files.values() for note in contents.notes]
    return Contents(f"label files, {some(label_files)}", records, files.open, notes)


def _labelled(files: Files, images: list[str], config: SourceConfig) -> Contents | None:
    """The classes by the label file among the images, or by one for each part, such as train.csv and test.csv."""
    others = (name for name in files.names if not is_image_name(name) and not _SUBMISSION.search(name))
    readings = {name: _label_file(files, name, images, config) for name in others}
    label_files = {name: contents for name, contents in readings.items() if contents}
    if not label_files:
        return None
    contents = _with_folder_split(*label_files.values()) if len(label_files) == 1 else _joined(files, label_files)
    unlisted = sorted(set(images) - {record.name for record in contents.records})
    unlabelled = []
    if config.uses_unlabelled:
        part: Part | None = "train" if any(record.part for record in contents.records) else None
        tested = {name for name in unlisted if part_named(name.rpartition("/")[0]) in ("valid", "test")}
        unlabelled = [Record(name, None, part) for name in unlisted if name not in tested]
        unlisted = sorted(tested)
    notes = [f"images left out, as they have no label: {some(unlisted)}"] if unlisted else []
    return replace(contents, records=contents.records + unlabelled, notes=contents.notes + notes)


def _agree(folders: Contents, labelled: Contents) -> bool:
    """Whether both put the images into the same groups, whatever they call them."""
    by_folder = {record.name: (record.label, record.part or "train") for record in folders.records}
    by_file = {record.name: (record.label, record.part or "train") for record in labelled.records}
    pairs = {(by_folder[name], by_file[name]) for name in by_folder.keys() & by_file.keys()}
    return len(pairs) == len({group for group, _ in pairs}) == len({group for _, group in pairs})


def _noting_tables(contents: Contents, files: Files) -> Contents:
    unread = [name for name in files.names if suffix(name) in SPREADSHEETS + TABLES]
    notes = [f"no labels were taken from {some(unread)}, in which no image's name was found"] if unread else []
    return replace(contents, notes=contents.notes + notes)


def _class_folders(files: Files, images: list[str], config: SourceConfig) -> Contents | None:
    """Two or more class folders, side by side. They hold even beside a label file, which is then only compared."""
    if all(map(_NVIDIA_NAME.fullmatch, images)) and any(name.endswith(NVIDIA_LABELS) for name in files.names):
        return None
    try:
        folders = by_names(files, images, unlabelled=config.uses_unlabelled)
    except HaeError:
        return None
    classes = {record.label for record in folders.records if record.label and record.part in (None, "train")}
    if folders.layout != FOLDERS or len(classes) < 2:
        return None
    try:
        labelled = _labelled(files, images, replace(config, hold_out="classes"))
        if labelled is None:
            return _noting_tables(folders, files)
        if not _agree(folders, labelled):
            folders.notes.append(
                f"the class folders are used, but a label file ({labelled.layout}) gives other classes or another "
                "split: --data.layout labels uses it"
            )
    except HaeError as error:
        folders.notes.append(f"the class folders are used, as a label file beside them cannot be: {error}")
    return folders


def _detect_layout(files: Files, config: SourceConfig, known: Collection[str] | None) -> Contents:
    images = list(filter(is_image_name, files.names))
    layout = "labels" if config.layout == "auto" and (config.label_column or config.path_column) else config.layout
    if images and layout == "none":
        if not config.uses_unlabelled:
            raise NeedsClasses("--data.layout none leaves the images without classes")
        return _with_folder_split(Contents(NO_LABELS, [Record(name, None) for name in images], files.open))
    if images and layout in get_args(Naming):
        return by_names(files, images, cast(Naming, layout), unlabelled=config.uses_unlabelled)
    if images:
        folders = _class_folders(files, images, config) if layout == "auto" else None
        contents = folders or _labelled(files, images, config)
        if contents:
            return contents
    tables = [name for name in files.names if suffix(name) in TABLES]
    # Beside images, Parquet is the data only if they are few, as a README's pictures are.
    if tables and (not images or layout != "auto" or (len(images) < 10 and suffix(tables[0]) == ".parquet")):
        return _tables(files, tables, config)
    packed = [name for name in files.names if suffix(name) in _ARCHIVES]
    advice = f": an archive inside it is not opened, so unpack {some(packed)}" if packed else ""
    require(images, f"no images in {files.path}{advice}")
    require(layout == "auto", f"{files.path} has no label file or array for --data.layout {layout} to read")
    return _noting_tables(by_names(files, images, known=known, unlabelled=config.uses_unlabelled), files)


def open_files(source: Path, opened: ExitStack) -> Files | None:
    """A folder or an archive, which stays open as long as `opened` does. None for a table, array or CSV file."""
    require(source.exists(), f"no such folder or file: {source}")
    if source.is_dir():
        return Directory(source)
    if suffix(source.name) in TABLES + SPREADSHEETS:
        return None
    require(suffix(source.name) not in (".xlsx", ".xls", ".ods"), f"save {source} as 'CSV UTF-8'")
    require(not is_data_name(source.name), f"{source} is not a data set: give the folder around it")
    return open_archive(source, opened)


def read_single_file(source: Path, config: SourceConfig) -> Contents:
    """A table, an array or a CSV file."""
    if suffix(source.name) in TABLES:
        return _tables(Directory(source.parent), [source.name], config)
    sheet = read_spreadsheet(Directory(source.parent, reaching=True), source.name, config)
    if sheet is None:
        raise HaeError(f"{source} must have a column of image paths and one of labels, set apart by commas or tabs")
    return _with_folder_split(sheet)


def read_files(files: Files, config: SourceConfig, known: Collection[str] | None = None) -> Contents:
    """List a source's images and labels, opening no image. `known` is as in `by_names`."""
    contents = _detect_layout(files, config, known)
    kinds = Counter(suffix(name) or "no suffix" for name in files.names if not is_data_name(name))
    ignored = [f"{count} {kind}" for kind, count in kinds.most_common() if kind not in (".txt", ".md")]
    if ignored:
        contents.notes.append(f"files ignored for their suffix: {some(ignored)}")
    return contents
