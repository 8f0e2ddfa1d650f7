"""A Parquet file in the Hugging Face layout: a column of images, as {bytes, path}, and a column of labels."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from hae.errors import HaeError, one_line, require

# The images are held in memory, still encoded.
LARGEST = 8 << 30


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each column that the `datasets` library stored as a ClassLabel."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: f["names"] for name, f in features.items() if isinstance(f, dict) and f.get("_type") == "ClassLabel"}


def _one_column(file: Path, schema: pa.Schema, usual: str, candidates: list[str]) -> str:
    require(
        usual in candidates or len(candidates) == 1,
        f"{file} must have one {usual} column, in the Hugging Face layout; its columns are {', '.join(schema.names)}",
    )
    return usual if usual in candidates else candidates[0]


def _read(file: Path) -> tuple[pa.ChunkedArray, list[object], list[str] | None]:
    with pq.ParquetFile(file) as stored:
        schema, facts = stored.schema_arrow, stored.metadata
        size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
        require(size <= LARGEST, f"{file} holds over {LARGEST >> 30} GB: give its images as class folders or a zip")
        named = _class_names(schema)
        pictures = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
        image = _one_column(file, schema, "image", pictures)
        label = _one_column(file, schema, "label", [n for n in schema.names if n in named or n in ("label", "labels")])
        table = stored.read([image, label])
    return table[image], table[label].to_pylist(), named.get(label)


def open_parquet(file: Path) -> tuple[list[str], Callable[[str], IO[bytes]]]:
    """A name `class/row` for each image, and a function that opens one. Paths in the file are never followed."""
    try:
        images, labels, classes = _read(file)
    except (pa.ArrowException, OSError, json.JSONDecodeError, KeyError, AttributeError) as error:
        raise HaeError(f"{file} is not a readable Parquet file: {one_line(error)}") from error
    rows = {}
    for row, label in enumerate(labels):
        known = isinstance(label, str) or (
            isinstance(label, int) and label >= 0 and (not classes or label < len(classes))
        )
        name = str(classes[label] if classes and known and isinstance(label, int) else label)
        require(known and name.strip(". "), f"row {row} of {file} has the label {label!r}, which names no class")
        rows[f"{name.replace('/', '∕')}/{row:09}"] = row

    def open_image(name: str) -> IO[bytes]:
        data = (images[rows[name]].as_py() or {}).get("bytes")
        require(isinstance(data, bytes), f"row {rows[name]} of {file} holds no image: a path alone is not read")
        return io.BytesIO(data)  # type: ignore[arg-type]

    return list(rows), open_image
