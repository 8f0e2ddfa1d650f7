"""What comes from outside the stages: the user's data, and pretrained weights."""

import logging
import shutil
import tempfile
import zipfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from hae.data.audit import Audit
from hae.data.dataset import DataConfig
from hae.data.files import SPREADSHEETS, Directory, is_data_name, is_image_name, suffix
from hae.data.glyphs import glyph_ids
from hae.data.records import printable
from hae.data.source_config import SourceConfig
from hae.data.sources import UNLABELLED, Listing, open_source
from hae.data.splits import Splitter, assign_roles, class_of, read_class_names, split_classes
from hae.errors import HaeError, NeedsClasses, require
from hae.methods.geodesic.networks.identity import IdentityDistance
from hae.networks.extractors import Dinov2, Inception
from hae.networks.perceptual import perceptual_distance
from hae.networks.pretrained import Pretrained, WeightsConfig, download
from pipeline.execution.code import source_digest
from pipeline.execution.job import Source
from pipeline.store.artifacts import Artifact, Store, digest_of
from pipeline.store.backends import node_cache, open_storage, sha256

log = logging.getLogger(__name__)

# The audit of fewer images is quicker to repeat than to keep.
AUDIT_KEPT_FROM = 500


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
            key: tag for key, tag in found.items() if key.startswith(prefix) and is_data_name(key.removeprefix(prefix))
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


def _local_data(address: str) -> Path:
    """A CSV file in S3 comes with the images beside it."""
    if address.startswith("s3://") and suffix(address) in SPREADSHEETS:
        parent, _, name = address.rpartition("/")
        return local_copy(parent) / name
    return local_copy(address)


def _audit(listing: Listing, digest: str) -> Audit:
    """Kept in this node's cache, so that `status` and later runs decode nothing."""
    if len(listing.records) < AUDIT_KEPT_FROM:
        return Audit.of(listing)
    key = [digest, str(listing.path), listing.skipped, listing.config.skip_share, listing.config.range]
    key.append(source_digest(Audit.__module__))
    file = node_cache() / "audits" / f"{digest_of(key)}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
        return Audit.load(file)
    log.info("checking %d images", len(listing.records))
    audit = Audit.of(listing)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as kept:
            audit.save(kept)
    return audit


def _warn(problems: list[str]) -> None:
    for problem in problems:
        log.warning("%s", printable(problem))


def read_source(
    data: str | None, unseen: str | None, config: DataConfig, seed: int, split: Splitter = split_classes
) -> Source:
    """List, check and split the data, which finds most mistakes before Ray starts."""
    try:
        return _read_source(data, unseen, config, seed, split)
    except NeedsClasses as error:
        raise HaeError(f"{error}. --preset photos takes any number of classes, and images with no label") from error


def _read_source(data: str | None, unseen: str | None, config: DataConfig, seed: int, split: Splitter) -> Source:
    names = None if unseen is None else read_class_names(local_copy(unseen))
    if data is None:
        ids = glyph_ids(config.glyph_classes, config.glyph_images)
        return Source(None, "glyphs", split(ids, config, seed, names), dict(Counter(map(class_of, ids))))
    with open_source(_local_data(data), config) as listing:
        _warn(listing.notes)
        if listing.set_aside:
            log.info("the data's %d test images are set aside, and never trained on", len(listing.set_aside))
        assign = partial(assign_roles, config=config, seed=seed, unseen=names, held=listing.held, split=split)
        assign(list(listing.records))  # To refuse a split that cannot work before any image is read.
        digest = listing.digest()
        audit = _audit(listing, digest)
    _warn(audit.file_problems())
    roles = assign(audit.ids)
    _warn(audit.class_problems(roles, config.rare_below if split is split_classes else 0))
    if audit.rescaled:  # Stores hold such images as they were read before their range was heeded.
        digest = digest_of([digest, "rescaled"])
    return Source(listing.path, digest, roles, dict(audit.counts))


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
    elif name == "arcface" or name == "moco":
        IdentityDistance(name, file)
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
    return store.add("weights", key, lambda out: shutil.copyfile(file, out / f"weights{file.suffix}"))


def upload_file(store: Store, file: Path) -> str:
    """Copy a file into the store, under its digest, and return its address."""
    name = f"uploads/{sha256(file)[:16]}/{file.name}"
    store.storage.put(name, file)
    return f"{store.storage.uri}/{name}"


def _pack_sheet(archive: zipfile.ZipFile, source: Path, config: SourceConfig) -> None:
    """Its images may lie anywhere, so they go into class folders, under their parts."""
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
