"""Parquet files in the Hugging Face layout: a column of images, as {bytes, path}, and a column of labels."""

import io
import json
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from hae.data.files import Files
from hae.data.records import Contents, Record, class_name, part_named
from hae.data.source_config import SourceConfig
from hae.errors import HaeError, NeedsClasses, one_line, require
from hae.text import some

# The images are held in memory, still encoded.
LARGEST = 8 << 30


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The class names of each column that the `datasets` library stored as a ClassLabel."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: f["names"] for name, f in features.items() if isinstance(f, dict) and f.get("_type") == "ClassLabel"}


def _one_column(file: Path, schema: pa.Schema, usual: str, candidates: list[str], chosen: str | None) -> str:
    flag = "path_column" if usual == "image" else "label_column"
    column = chosen or (candidates[0] if len(candidates) == 1 else usual)
    require(
        column in candidates,
        f"{file} must have one {usual} column, in the Hugging Face layout or named by --data.{flag}; "
        f"its columns are {', '.join(schema.names)}",
    )
    return column


def _read(opened: IO[bytes], file: Path, room: int, config: SourceConfig) -> tuple[pa.Table, list[str] | None, int]:
    """The columns of images, labels and any split; the labels' names; and the bytes of `room` that are left."""
    with pq.ParquetFile(opened) as stored:
        schema = stored.schema_arrow
        metadata = stored.metadata
        room -= sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        require(room >= 0, f"{file} takes the data over {LARGEST >> 30} GB: give its images as class folders or a zip")
        named = _class_names(schema)
        pictures = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
        pictures += [
            f.name for f in schema if f.name == config.path_column and f.type in (pa.binary(), pa.large_binary())
        ]
        labels = [n for n in schema.names if n in named or n in ("label", "labels", config.label_column)]
        image = _one_column(file, schema, "image", pictures, config.path_column)
        if config.layout == "none" and config.uses_unlabelled:
            table = stored.read([image])
            return pa.table({"image": table[image], "label": pa.nulls(len(table))}), None, room
        label = _one_column(file, schema, "label", labels, config.label_column)
        split = ["split"] if "split" in schema.names and label != "split" else []
        table = stored.read([image, label, *split])
    return table.rename_columns(["image", "label", *split]), named.get(label), room


def _class(label: object, classes: list[str] | None) -> str | None:
    known = isinstance(label, str) or (isinstance(label, int) and label >= 0 and (not classes or label < len(classes)))
    name = class_name(classes[label] if classes and known and isinstance(label, int) else label)
    return name if known and name.strip(". ") else None


def read_parquet(files: Files, names: list[str], config: SourceConfig) -> Contents:
    """An image's name is `class/row`, with rows counted through all the files. Paths in a file are never followed."""
    sets = sorted({"/".join(p for p in PurePosixPath(name).parts[:-1] if not part_named(p)) or "." for name in names})
    require(len(sets) == 1, f"{files.path} has Parquet files in several folders ({some(sets)}): give one of them")
    parts = {name: part_named(PurePosixPath(name).name) or part_named(name) for name in names}
    odd = [name for name in names if not parts[name]]
    if odd and len(set(parts.values())) > 1:
        raise HaeError(f"{odd[0]} in {files.path} is named neither train, valid nor test: rename it, or give one file")
    places: dict[str, tuple[Path, pa.ChunkedArray, int]] = {}
    records = []
    room = LARGEST
    column = None
    for name in names:
        file = files.path / name
        try:
            with files.open(name) as opened:
                table, classes, room = _read(opened, file, room, config)
        except (pa.ArrowException, OSError, json.JSONDecodeError, KeyError, AttributeError) as error:
            raise HaeError(f"{file} is not a readable Parquet file: {one_line(error)}") from error
        in_rows = [part_named(str(cell)) for cell in table["split"].to_pylist()] if table.num_columns > 2 else []
        by_row = len(names) == 1 and len(set(in_rows)) > 1 and None not in in_rows
        if by_row:
            column = "the column 'split'"
        images = table["image"]
        for row, label in enumerate(table["label"].to_pylist()):
            label_name = _class(label, classes)
            part = in_rows[row] if by_row else parts[name]
            withheld = part == "test" and (by_row or "train" in parts.values())
            if not (label_name or withheld or config.uses_unlabelled):
                raise NeedsClasses(f"row {row} of {file} has the label {label!r}, which names no class")
            records.append(Record(f"{label_name or 'unlabelled'}/{len(places):09}", label_name, part))
            places[records[-1].name] = file, images, row

    def open_image(name: str) -> IO[bytes]:
        file, images, row = places[name]
        cell = images[row].as_py()
        data = cell.get("bytes") if isinstance(cell, dict) else cell
        require(isinstance(data, bytes), f"row {row} of {file} holds no image: a path alone is not read")
        return io.BytesIO(data)  # type: ignore[arg-type]

    return Contents("Hugging Face Parquet", records, open_image, optional_split=column)
