"""`--from` and `--init`: the checkpoint or model that a run starts from, and its copy in the store."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hae.errors import HaeError, require
from hae.importing import gather_stage, read_reusable
from hae.recipes.recipe import Recipe
from hae.recipes.start import Start
from hae.saving.folder import MODEL_FILES
from hae.saving.registry import registered_folder
from hae.training.stored import StoreFiles, is_stored_stage, read_stored_stage
from pipeline.inputs.files import local_copy
from pipeline.store.artifacts import Artifact, Store, digest_of
from pipeline.store.backends import open_storage, sha256

log = logging.getLogger(__name__)


def _store_files(address: str) -> StoreFiles:
    return StoreFiles(open_storage(address).listing, lambda name: local_copy(f"{address}/{name}"))


@contextmanager
def _gathered(address: str) -> Iterator[Path]:
    """A stage's networks as one file, whose bytes depend only on them."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "networks.safetensors")
        try:
            gather_stage(read_stored_stage(address, _store_files, local_copy), file)
        except HaeError as error:
            raise HaeError(f"cannot import {address}: {error}") from error
        yield file


@contextmanager
def on_disk(address: str) -> Iterator[Path]:
    """A checkpoint file or a model folder."""
    absolute = address if address.startswith("s3://") else str(Path(address).expanduser().resolve())
    if address.startswith("models:/"):
        with registered_folder(address) as folder:
            yield folder
    elif is_stored_stage(absolute):
        with _gathered(absolute) as file:
            yield file
    elif address.startswith("s3://") and open_storage(address).listing(MODEL_FILES[0]):
        with tempfile.TemporaryDirectory() as scratch:
            for name in MODEL_FILES:
                open_storage(address).get(name, Path(scratch, name))
            yield Path(scratch)
    else:
        yield local_copy(address)


def read_start(address: str, tuned: bool) -> Start:
    with on_disk(address) as path:
        imported, methods = read_reusable(path)
        files = [path / name for name in MODEL_FILES] if path.is_dir() else [path]
        return Start(imported, methods, digest_of(list(map(sha256, files)))[:16], tuned)


def stored_origin(store: Store, recipe: Recipe) -> Artifact | None:
    return store.find("weights", f"origin-{recipe.origin.digest}") if recipe.origin else None


def ensure_origin(store: Store, recipe: Recipe, address: str) -> Artifact:
    """Put the networks that a recipe starts from in the store, if they are not there."""
    assert recipe.origin is not None
    stored = stored_origin(store, recipe)
    if stored:
        return stored
    log.info("importing %s", address)
    start = read_start(address, recipe.origin.tuned)
    require(start.digest == recipe.origin.digest, f"{address} changed while it was read: run the command again")
    return store.add("weights", f"origin-{start.digest}", start.write_networks)
