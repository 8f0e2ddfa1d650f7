"""Named files in a local folder or under an S3 prefix. A write is whole or absent."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hae.errors import HaeError
from hae.writing import DRAFT, draft_of, whole_file, write_whole

S3_ATTEMPTS = 5


class StorageError(HaeError):
    """The disk or the S3 server failed. What was stored before is intact."""


def sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def node_cache() -> Path:
    """This machine's copies of what lies in S3. It can be deleted between runs."""
    return Path(os.environ.get("HAE_CACHE", Path.home() / ".cache" / "hae")).absolute()


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def uri(self) -> str:
        return str(self.root)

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


@cache
def _s3_client() -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": S3_ATTEMPTS}
    return boto3.Session().client("s3", config=Config(retries=retries, connect_timeout=5, read_timeout=30))


@dataclass(frozen=True)
class Bucket:
    """The address and credentials are boto3's own: AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and the rest."""

    bucket: str
    prefix: str

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    @contextmanager
    def _client(self, *expected: str) -> Iterator[Any]:
        """An S3 error whose code is `expected` ends the block quietly."""
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _s3_client()
        except (Boto3Error, BotoCoreError, ClientError) as error:
            if not (isinstance(error, ClientError) and error.response["Error"]["Code"] in expected):
                raise StorageError(f"S3 failed at {self.uri}: {error}") from error

    def put(self, name: str, file: Path) -> None:
        with self._client() as s3:
            s3.upload_file(str(file), self.bucket, self.prefix + name)

    def write(self, name: str, data: bytes) -> None:
        with self._client() as s3:
            s3.put_object(Bucket=self.bucket, Key=self.prefix + name, Body=data)

    def create(self, name: str, data: bytes) -> bool:
        for _ in range(S3_ATTEMPTS):
            with self._client("PreconditionFailed", "ConditionalRequestConflict") as s3:
                s3.put_object(Bucket=self.bucket, Key=self.prefix + name, Body=data, IfNoneMatch="*")
                return True
            if self.read(name) is not None:
                return False
            time.sleep(1)  # A conflict with a write that has not landed, and may yet fail.
        raise StorageError(f"S3 failed at {self.uri}: it neither creates nor holds {name}")

    def read(self, name: str) -> bytes | None:
        with self._client("NoSuchKey") as s3:
            return s3.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read()
        return None

    def get(self, name: str, file: Path) -> bool:
        with self._client("404", "NoSuchKey") as s3:
            s3.download_file(self.bucket, self.prefix + name, str(file))
            return True
        return False

    def listing(self, prefix: str) -> dict[str, str | None]:
        """Names that start with `prefix`, each with its ETag, which changes with its content."""
        with self._client() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self.prefix + prefix)
            objects = [entry for page in pages for entry in page.get("Contents", [])]
        return {o["Key"].removeprefix(self.prefix): o["ETag"] for o in objects if not o["Key"].endswith("/")}

    def delete(self, name: str) -> None:
        with self._client() as s3:
            s3.delete_object(Bucket=self.bucket, Key=self.prefix + name)


Storage = Folder | Bucket


def open_storage(uri: str) -> Storage:
    if uri.startswith("s3://"):
        bucket, _, prefix = uri.removeprefix("s3://").strip("/").partition("/")
        return Bucket(bucket, f"{prefix}/" if prefix else "")
    if "://" in uri:
        raise HaeError(f"{uri} is neither a local path nor an s3:// address")
    return Folder(Path(uri).expanduser().resolve())
