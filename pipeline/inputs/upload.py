"""`upload`: copy the user's files into the store, where every node can read them."""

import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

from hae.data.files import SPREADSHEETS, Directory, is_data_name, is_image_name, suffix
from hae.data.source_config import SourceConfig
from hae.data.sources import UNLABELLED, open_source
from hae.errors import require
from hae.saving.folder import MODEL_FILES
from pipeline.inputs.origin import on_disk
from pipeline.store.artifacts import Store
from pipeline.store.backends import sha256


def upload_file(store: Store, file: Path) -> str:
    """Copy a file into the store, under its digest, and return its address."""
    name = f"uploads/{sha256(file)[:16]}/{file.name}"
    store.storage.put(name, file)
    return f"{store.storage.uri}/{name}"


def _pack_sheet(archive: zipfile.ZipFile, source: Path, config: SourceConfig) -> None:
    """Pack a CSV file's images. They may lie anywhere, so they go into class folders, under their parts."""
    with open_source(source, replace(config, split="classes")) as listing:
        places = {
            f"{record.part or 'train'}/{'' if record.label else UNLABELLED[0]}{image_id}": record
            for image_id, record in listing.records.items()
        }
        for number, record in enumerate(listing.set_aside):
            if record.label:
                places[f"{record.part}/{record.label}/{number}{suffix(record.name)}"] = record
        for name, record in places.items():
            require(is_image_name(name), f"the class {record.label!r} of {source} would be a hidden folder: rename it")
            if (source.parent / record.name).is_file():
                archive.write(source.parent / record.name, name)


def upload_data(store: Store, source: Path, config: SourceConfig | None = None) -> str:
    """A folder goes as one zip, since a request for each small file is slow. So does a CSV file, with its images."""
    if source.is_file() and suffix(source.name) not in SPREADSHEETS:
        return upload_file(store, source)
    names = list(filter(is_data_name, Directory(source).names)) if source.is_dir() else []
    if len(names) == 1:
        return upload_file(store, source / names[0])
    with tempfile.TemporaryDirectory() as scratch:
        packed = Path(scratch, f"{source.resolve().name if source.is_dir() else source.stem}.zip")
        with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
            for name in names:
                if (source / name).is_file():
                    archive.write(source / name, name)
            if source.is_file():
                _pack_sheet(archive, source, config or SourceConfig())
        return upload_file(store, packed)


def upload_origin(store: Store, digest: str, address: str) -> str:
    """Copy the file or the model folder into the store, and return its address."""
    with on_disk(address) as path:
        if path.is_file():
            return upload_file(store, path)
        for name in MODEL_FILES:
            store.storage.put(f"uploads/{digest}/model/{name}", path / name)
    return f"{store.storage.uri}/uploads/{digest}/model"
