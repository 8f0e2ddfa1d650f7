"""Checkpoints in the store. One counts once its digest file exists."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from pipeline.store.artifacts import Attempt, Store
from pipeline.store.backends import sha256

KEPT = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True, order=True)
class Checkpoint:
    """Ordered by the manifest that its attempt was for, then by step."""

    number: int
    step: int
    name: str

    def digest(self, store: Store) -> str:
        return (store.storage.read(f"{self.name}.sha256") or b"").decode("ascii", "replace")

    def source(self, store: Store) -> str:
        """The digest of the code that its attempt ran."""
        folder = self.name.rpartition("/checkpoints/")[0]
        return (store.storage.read(f"{folder}/source") or b"").decode("ascii", "replace")


def note_attempt(store: Store, attempt: Attempt, source: str, steps: int) -> None:
    """Record the digest of the code that an attempt runs, and the `steps` that its schedules are made for."""
    store.storage.write(f"{attempt.folder}/source", source.encode())
    store.storage.write(f"{attempt.folder}/steps-{steps}", b"")


def planned_steps(store: Store, stage: str) -> set[int]:
    """Every value of `steps` that a stage was trained with, to its end or to a checkpoint."""
    notes = (re.fullmatch(r".+/steps-(\d+)", name) for name in store.storage.listing(f"{stage}/"))
    finished = (artifact.facts["settings"].get(f"{stage}.steps") for artifact in store.history(stage))
    return {int(note[1]) for note in notes if note} | set(filter(None, finished))


def list_checkpoints(store: Store, prefix: str) -> list[Checkpoint]:
    """Those whose names start with `prefix`, newest first."""
    pattern = re.compile(r"(.+/(\d+)-[^/]+/checkpoints/(\d+)\.safetensors)\.sha256")
    matches = filter(None, map(pattern.fullmatch, store.storage.listing(prefix)))
    return sorted((Checkpoint(int(m[2]), int(m[3]), m[1]) for m in matches), reverse=True)


def newest_valid(store: Store, checkpoints: list[Checkpoint]) -> Checkpoint | None:
    for checkpoint in checkpoints:
        if store.digest_in_store(checkpoint.name) == checkpoint.digest(store):
            return checkpoint
        log.warning("the checkpoint %s does not match its digest, and is not used", checkpoint.name)
    return None


def prune(store: Store, prefix: str, keep: int) -> None:
    for checkpoint in list_checkpoints(store, prefix)[keep:]:
        store.storage.delete(f"{checkpoint.name}.sha256")
        store.storage.purge(checkpoint.name)


def save_checkpoint(store: Store, attempt: Attempt, step: int, file: Path) -> None:
    name = f"{attempt.folder}/checkpoints/{step:08}.safetensors"
    store.storage.put(name, file)
    store.storage.write(f"{name}.sha256", sha256(file).encode())
    prune(store, f"{attempt.folder}/checkpoints/", KEPT)
