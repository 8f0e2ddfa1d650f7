"""The user's data, listed, checked and split before Ray starts."""

import logging
import zipfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from hae import legacy
from hae.caching import node_cache
from hae.data.audit import Audit
from hae.data.dataset import DataConfig
from hae.data.files import SPREADSHEETS, suffix
from hae.data.glyphs import glyph_ids
from hae.data.sources import Listing, open_source
from hae.data.splits import Splitter, assign_roles, class_of, read_class_names, split_classes
from hae.errors import HaeError, NeedsClasses
from hae.text import printable
from pipeline.execution.code import code_version
from pipeline.execution.job import Source
from pipeline.inputs.files import local_copy
from pipeline.store.artifacts import digest_of

log = logging.getLogger(__name__)

# The audit of fewer images is quicker to repeat than to keep.
AUDIT_KEPT_FROM = 500


def local_data(address: str) -> Path:
    """The data as a local path. A CSV file in S3 comes with the images beside it."""
    if address.startswith("s3://") and suffix(address) in SPREADSHEETS:
        parent, _, name = address.rpartition("/")
        return local_copy(parent) / name
    return local_copy(address)


def _audit(listing: Listing, digest: str) -> Audit:
    """The listing's audit. It is kept in this node's cache, so that `status` and later runs decode nothing."""
    if len(listing.records) < AUDIT_KEPT_FROM:
        return Audit.of(listing)
    key = [digest, str(listing.path), listing.skipped, listing.config.skip_share, listing.config.range]
    key.append(code_version())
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
    with open_source(local_data(data), config) as listing:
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
    if audit.rescaled:
        digest = digest_of([digest, legacy.RESCALED_MARK])
    return Source(listing.path, digest, roles, dict(audit.counts))
