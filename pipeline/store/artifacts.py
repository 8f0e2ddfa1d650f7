"""Committed results. docs/architecture.md gives the layout."""

import json
import logging
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hae.caching import node_cache
from hae.configs import digest_of
from hae.errors import require_format
from hae.writing import whole_file
from pipeline.store.backends import Folder, Storage, StorageError, sha256

STORE_FORMAT = 1
TIMESTAMP = "%Y%m%d%H%M%S"

log = logging.getLogger(__name__)


def timestamp() -> str:
    """The present second, as text that sorts by time."""
    return time.strftime(TIMESTAMP, time.gmtime())


def parse_record(data: bytes | None) -> Any:
    """None for a JSON file that is absent or cut short."""
    with suppress(ValueError):
        return json.loads(data or b"")
    return None


@dataclass(frozen=True)
class Attempt:
    """One try at making manifest `number` of a key. It writes nowhere but in its own folder."""

    stage: str
    key: str
    number: int
    name: str

    @classmethod
    def begin(cls, stage: str, key: str, number: int) -> "Attempt":
        return cls(stage, key, number, f"{number}-{timestamp()}-{uuid.uuid4().hex[:6]}")

    @property
    def begun(self) -> str:
        return self.name.split("-")[1]

    @property
    def begun_at(self) -> datetime:
        return datetime.strptime(self.begun, TIMESTAMP).replace(tzinfo=UTC)

    @property
    def folder(self) -> str:
        return f"{self.stage}/{self.key}/{self.name}"


@dataclass(frozen=True)
class Artifact:
    """A manifest.

    Attributes:
        files: Each output's SHA-256, by its path.
        tags: Each output's ETag when it was written, in S3.
        facts: How it was made: config, inputs, source digest, time and resources.
    """

    attempt: Attempt
    files: dict[str, str]
    tags: dict[str, str | None]
    facts: dict[str, Any]

    @property
    def digest(self) -> str:
        return digest_of(self.files)

    def name_of(self, file: str) -> str:
        return f"{self.attempt.folder}/out/{file}"


@dataclass(frozen=True)
class Store:
    storage: Storage

    def check_format(self) -> None:
        if (found := self.storage.read("store.json")) is not None:
            require_format((parse_record(found) or {}).get("format"), STORE_FORMAT, f"the store {self.storage.uri}")

    def initialise(self) -> str:
        """Create the store if it is new, and return its id, which stays with it when it is moved."""
        self.storage.create("store.json", json.dumps({"format": STORE_FORMAT, "id": uuid.uuid4().hex}).encode())
        self.check_format()
        return parse_record(self.storage.read("store.json"))["id"]

    def _manifest_names(self, prefix: str) -> list[tuple[int, str]]:
        found = (re.fullmatch(r"[^/]+/[^/]+/manifest-(\d+)\.json", name) for name in self.storage.listing(prefix))
        return sorted(((int(match[1]), match[0]) for match in found if match), reverse=True)

    def _read_manifest(self, name: str) -> Artifact | None:
        record = parse_record(self.storage.read(name))
        if not isinstance(record, dict) or record.pop("sha256", None) != digest_of(record):
            return None
        return Artifact(Attempt(**record["attempt"]), record["files"], record["tags"], record["facts"])

    def history(self, stage: str) -> Iterator[Artifact]:
        """Every readable manifest of a stage, under any key, with its files unchecked."""
        return filter(None, (self._read_manifest(name) for _, name in self._manifest_names(f"{stage}/")))

    def next_number(self, stage: str, key: str) -> int:
        return 1 + max((number for number, _ in self._manifest_names(f"{stage}/{key}/manifest-")), default=0)

    def find(self, stage: str, key: str, least_number: int = 1) -> Artifact | None:
        """The highest manifest of the key whose files are all intact."""
        for number, name in self._manifest_names(f"{stage}/{key}/manifest-"):
            if number < least_number:
                break
            artifact = self._read_manifest(name)
            damaged = self._damaged_file(artifact) if artifact else name
            if damaged is None:
                return artifact
            log.warning("%s: %s is missing or does not match its digest, and is not used", stage, damaged)
        return None

    def _damaged_file(self, artifact: Artifact) -> str | None:
        present = self.storage.listing(artifact.name_of(""))
        for file, digest in artifact.files.items():
            name = artifact.name_of(file)
            if name not in present:
                return name
            vouched = present[name] is not None and present[name] == artifact.tags[file]
            if not vouched and self.digest_in_store(name) != digest:
                return name
        return None

    def digest_in_store(self, name: str) -> str | None:
        if isinstance(self.storage, Folder):
            file = self.storage.root / name
            return sha256(file) if file.is_file() else None
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "copy")
            return sha256(copy) if self.storage.get(name, copy) else None

    def stage_outputs(self, attempt: Attempt, folder: Path, facts: dict[str, Any]) -> Artifact:
        """Copy a folder into the attempt. Nothing reads it until it is committed."""
        paths = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
        prefix = f"{attempt.folder}/out/"
        for name, file in paths.items():
            self.storage.put(prefix + name, file)
        tags = self.storage.listing(prefix)
        digests = {name: sha256(file) for name, file in paths.items()}
        return Artifact(attempt, digests, {name: tags[prefix + name] for name in paths}, facts)

    def commit(self, artifact: Artifact) -> Artifact:
        """Make the artifact count. If another writer got there first, return that one's."""
        attempt = artifact.attempt
        record = asdict(artifact)
        manifest = json.dumps(record | {"sha256": digest_of(record)}, indent=1).encode()
        if self.storage.create(f"{attempt.stage}/{attempt.key}/manifest-{attempt.number}.json", manifest):
            return artifact
        winner = self.find(attempt.stage, attempt.key, attempt.number)
        if winner is None:
            raise StorageError(f"another job is committing {attempt.stage}: run the command again")
        if winner.attempt != attempt:  # A retried request can lose to its own first try.
            log.info("%s: another job committed it first, and its result is used", attempt.stage)
            for file in artifact.files:
                self.storage.delete(artifact.name_of(file))
        return winner

    def add(
        self, stage: str, key: str, write: Callable[[Path], object], facts: dict[str, Any] | None = None
    ) -> Artifact:
        """Commit what `write` puts into an empty folder."""
        attempt = Attempt.begin(stage, key, self.next_number(stage, key))
        with tempfile.TemporaryDirectory() as out:
            write(Path(out))
            return self.commit(self.stage_outputs(attempt, Path(out), facts or {}))

    def fetch(self, artifact: Artifact) -> Path:
        """The artifact as a folder on this machine. Do not write in it."""
        if isinstance(self.storage, Folder):
            return self.storage.root / artifact.name_of("")
        from filelock import FileLock

        folder = node_cache() / artifact.digest
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            for file, digest in artifact.files.items():
                if not (folder / file).exists():
                    self.download(artifact.name_of(file), digest, folder / file)
        return folder

    def download(self, name: str, digest: str, target: Path) -> None:
        with whole_file(target, StorageError) as draft:
            if not self.storage.get(name, draft) or sha256(draft) != digest:
                raise StorageError(f"{name} in {self.storage.uri} does not match its digest: run the command again")
