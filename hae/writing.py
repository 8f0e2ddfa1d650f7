"""Files that are whole or absent, even after a full disk or a kill."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hae.errors import HaeError

DRAFT = ".part"


@contextmanager
def draft_of(target: Path, failure: type[HaeError] = HaeError) -> Iterator[Path]:
    """A free path beside the target, which is removed afterwards."""
    draft = target.with_name(f".{uuid.uuid4().hex}{DRAFT}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise failure(f"cannot write {target}: {error.strerror or error}") from error


@contextmanager
def whole_file(target: Path, failure: type[HaeError] = HaeError) -> Iterator[Path]:
    """A path to write, which then takes the target's place."""
    with draft_of(target, failure) as draft:
        yield draft
        draft.replace(target)


def write_whole(target: Path, content: bytes, failure: type[HaeError] = HaeError) -> None:
    with whole_file(target, failure) as draft:
        draft.write_bytes(content)
