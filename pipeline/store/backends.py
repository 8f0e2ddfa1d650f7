"""Named files in a local folder or under an S3 prefix. A write is whole or absent."""

import hashlib
import logging
import os
import random
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hae.errors import HaeError
from hae.writing import DRAFT, draft_of, whole_file, write_whole
from pipeline.store import s3

# How long a failing request is tried again: once the server has answered, and before, when the address may be wrong.
OUTAGE_SECONDS = 900.0
FIRST_CONTACT_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 8.0
CREATE_TRIES = 5

log = logging.getLogger(__name__)


class StorageError(HaeError):
    """The disk or the S3 server failed. What was stored before is intact."""


def sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def uri(self) -> str:
        return str(self.root)

    def impatient(self) -> "Folder":
        """A folder is never tried twice."""
        return self

    def put(self, name: str, file: Path) -> None:
        with whole_file(self.root / name, StorageError) as draft:
            shutil.copyfile(file, draft)

    def write(self, name: str, data: bytes) -> None:
        write_whole(self.root / name, data, StorageError)

    def create(self, name: str, data: bytes) -> bool:
        """Write only if the name is free. Of several callers, exactly one gets True."""
        with draft_of(self.root / name, StorageError) as draft:
            draft.write_bytes(data)
            try:
                os.link(draft, self.root / name)
            except FileExistsError:
                return False
        return True

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def get(self, name: str, file: Path) -> bool:
        try:
            shutil.copyfile(self.root / name, file)
        except FileNotFoundError:
            return False
        return True

    def listing(self, prefix: str) -> dict[str, str | None]:
        """Names that start with `prefix`. A local file has no tag that vouches for its content."""
        parent, _, start = prefix.rpartition("/")
        tops = (self.root / parent).glob(f"{start}*")
        files = (file for top in tops for file in (top, *top.rglob("*")) if file.is_file())
        return {file.relative_to(self.root).as_posix(): None for file in files if file.suffix != DRAFT}

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def purge(self, name: str) -> None:
        self.delete(name)


@dataclass(unsafe_hash=True)
class Bucket:
    """The address and credentials are boto3's own: AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and the rest.

    Attributes:
        patience: The seconds of outage that a request outlasts.
        reached: Whether the server has ever answered. It travels with the bucket to the workers.
    """

    bucket: str
    prefix: str
    patience: float = field(default=OUTAGE_SECONDS, compare=False, repr=False)
    reached: bool = field(default=False, compare=False, repr=False)

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def impatient(self) -> "Bucket":
        """The same bucket with one short try for each request: for polls, which are repeated anyway."""
        return replace(self, patience=0)

    def _request(self, send: Callable[[Any], Any], *expected: str) -> Any:
        """Return `send(client)`, or None after an S3 error whose code is `expected`.

        The whole of `send` is repeated, so a body that breaks off is fetched again. boto3's own retries do not
        cover that, and are bounded by a count and a quota, not by time.
        """
        patience = self.patience if self.reached else min(self.patience, FIRST_CONTACT_SECONDS)
        failing_since = None
        pause = 0.5
        while True:
            try:
                result = send(s3.client(impatient=self.patience == 0))
            except s3.failures() as error:
                if s3.error_code(error) in expected:
                    self.reached = True
                    return None
                failing_since = failing_since or time.monotonic()
                if not s3.may_pass(error) or time.monotonic() - failing_since >= patience:
                    raise StorageError(f"S3 failed at {self.uri}: {error}") from error
            else:
                self.reached = True
                return result
            if pause == LONGEST_PAUSE_SECONDS / 2 and self.reached:
                log.warning("S3 is failing at %s: trying again for up to %g s", self.uri, patience)
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}

    def put(self, name: str, file: Path) -> None:
        self._request(lambda client: client.upload_file(str(file), **self._object(name)))

    def write(self, name: str, data: bytes) -> None:
        self._request(lambda client: client.put_object(Body=data, **self._object(name)))

    def create(self, name: str, data: bytes) -> bool:
        def put_if_free(client: Any) -> Any:
            return client.put_object(Body=data, IfNoneMatch="*", **self._object(name))

        for _ in range(CREATE_TRIES):
            if self._request(put_if_free, "PreconditionFailed", "ConditionalRequestConflict"):
                return True
            if self.read(name) is not None:
                return False
            time.sleep(1)  # A conflict with a write that has not landed, and may yet fail.
        raise StorageError(f"S3 failed at {self.uri}: it neither creates nor holds {name}")

    def read(self, name: str) -> bytes | None:
        return self._request(lambda client: client.get_object(**self._object(name))["Body"].read(), "NoSuchKey")

    def get(self, name: str, file: Path) -> bool:
        def download(client: Any) -> bool:
            client.download_file(Filename=str(file), **self._object(name))
            return True

        return bool(self._request(download, "404", "NoSuchKey"))

    def listing(self, prefix: str) -> dict[str, str | None]:
        """Names that start with `prefix`, each with its ETag, which changes with its content."""

        def list_objects(client: Any) -> list[dict[str, Any]]:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self.prefix + prefix)
            return [entry for page in pages for entry in page.get("Contents", [])]

        files = (entry for entry in self._request(list_objects) if not entry["Key"].endswith("/"))
        return {entry["Key"].removeprefix(self.prefix): entry["ETag"] for entry in files}

    def delete(self, name: str) -> None:
        self._request(lambda client: client.delete_object(**self._object(name)))

    def purge(self, name: str) -> None:
        """Delete a file so that a versioned bucket keeps no copy to bill, where the user has the right to."""
        head = self._request(lambda client: client.head_object(**self._object(name)), "404", "NoSuchKey")
        if head and (version := head.get("VersionId")):
            self._request(
                lambda client: client.delete_object(VersionId=version, **self._object(name)),
                *("AccessDenied", "InvalidRequest", "NoSuchVersion"),
            )
        # A retried upload may have left an earlier version, which would now show.
        self.delete(name)


Storage = Folder | Bucket


def open_storage(uri: str) -> Storage:
    if uri.startswith("s3://"):
        bucket, _, prefix = uri.removeprefix("s3://").strip("/").partition("/")
        return Bucket(bucket, f"{prefix}/" if prefix else "")
    if "://" in uri:
        raise HaeError(f"{uri} is neither a local path nor an s3:// address")
    return Folder(Path(uri).expanduser().resolve())
