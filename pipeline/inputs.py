"""What comes from outside the stages: the user's data, and pretrained weights."""

import logging
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from hae.data.dataset import DataConfig
from hae.data.glyphs import glyph_ids
from hae.data.sources import content_digest, image_names, is_image_name, list_ids
from hae.data.splits import Splitter, read_class_names, split_classes
from hae.errors import require
from hae.networks.judges import Dinov2, Inception
from hae.networks.perceptual import perceptual_distance
from hae.networks.pretrained import Pretrained, WeightsConfig, download
from pipeline.job import Source
from pipeline.store.artifacts import Artifact, Attempt, Store, digest_of
from pipeline.store.storage import node_cache, open_storage, sha256

log = logging.getLogger(__name__)


def local_copy(address: str) -> Path:
    """A path as it is, or an S3 object or prefix in this node's cache."""
    if not address.startswith("s3://"):
        return Path(address).expanduser().absolute()
    parent, _, name = address.rstrip("/").rpartition("/")
    storage, name = (open_storage(address), "") if parent == "s3:/" else (open_storage(parent), name)
    found = storage.listing(name)
    prefix = f"{name}/" if name else ""
    objects = (
        {name: found[name]}
        if name in found
        else {
            key: tag for key, tag in found.items() if key.startswith(prefix) and is_image_name(key.removeprefix(prefix))
        }
    )
    require(objects, f"no such file, and no images, at {address}")
    folder = node_cache() / digest_of([address, objects])
    for key in objects:
        require(
            not PurePosixPath(key).is_absolute() and ".." not in key.split("/"),
            f"{key!r} in {address} is not a plain path",
        )
        target = folder / key
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            storage.get(key, target)  # boto3 renames a finished download into place.
    return folder / name


def read_source(
    data: str | None, unseen: str | None, config: DataConfig, seed: int, split: Splitter = split_classes
) -> Source:
    """List and split the data, which finds most mistakes before Ray starts."""
    names = None if unseen is None else read_class_names(local_copy(unseen))
    path = None if data is None else local_copy(data)
    ids = glyph_ids(config.glyph_classes, config.glyph_images) if path is None else list_ids(path)
    roles = split(ids, config, seed, names)
    return Source(path, "glyphs" if path is None else content_digest(path), roles)


def _named_file(name: Pretrained, config: WeightsConfig) -> Path | None:
    if (address := getattr(config, name)) is None:
        return None
    file = local_copy(address)
    require(file.is_file(), f"no such file for --weights.{name}: {address}")
    return file


def _weights_key(name: Pretrained, file: Path | None) -> str:
    return name if file is None else f"{name}-{sha256(file)[:16]}"


def stored_weights(store: Store, name: Pretrained, config: WeightsConfig) -> Artifact | None:
    return store.find("weights", _weights_key(name, _named_file(name, config)))


def _prove_loadable(name: Pretrained, file: Path) -> None:
    if name == "dinov2":
        Dinov2(file, 14)
    elif name == "inception":
        Inception(file)
    else:
        perceptual_distance(name, file)


def ensure_weights(store: Store, name: Pretrained, config: WeightsConfig) -> Artifact:
    """Put a network in the store if it is not there. Workers read it from the store alone."""
    named = _named_file(name, config)
    key = _weights_key(name, named)
    if found := store.find("weights", key):
        return found
    log.info("fetching the %s weights", name)
    file = named or download(name)
    _prove_loadable(name, file)
    attempt = Attempt.begin("weights", key, store.next_number("weights", key))
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(file, Path(scratch, f"weights{file.suffix}"))
        return store.commit(store.stage_outputs(attempt, Path(scratch), {}))


def upload_file(store: Store, file: Path) -> str:
    """Copy a file into the store, under its digest, and return its address."""
    name = f"uploads/{sha256(file)[:16]}/{file.name}"
    store.storage.put(name, file)
    return f"{store.storage.uri}/{name}"


def upload_data(store: Store, source: Path) -> str:
    """A folder goes as one zip, since a request for each small file is slow."""
    if source.is_file():
        return upload_file(store, source)
    with tempfile.TemporaryDirectory() as scratch:
        packed = Path(scratch, f"{source.resolve().name}.zip")
        with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
            for name in image_names(source):
                archive.write(source / name, name)
        return upload_file(store, packed)
