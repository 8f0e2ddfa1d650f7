"""A hidden folder in which a data set is built, so that an interrupted command can go on."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hae.errors import HaeError, require
from hae.writing import DRAFT, write_whole

UNFINISHED = ".unfinished"
# All that it holds. The request is written before the data, and shows that the folder is ours.
LOCK, REQUEST, DATA, MOVED = "hae.lock", "hae.request", "data", "moved"


def _is_ours(staging: Path) -> bool:
    if staging.is_symlink() or not staging.is_dir():
        return False
    names = {path.name for path in staging.iterdir() if not path.match(f".*{DRAFT}")}
    return names <= ({LOCK, REQUEST, DATA, MOVED} if REQUEST in names else {LOCK})


def _moved_names(staging: Path) -> list[str]:
    """What a run was moving into place when it was stopped."""
    return (staging / MOVED).read_text("utf-8").split("/") if (staging / MOVED).exists() else []


def require_unused(out: Path) -> None:
    """Refuse a folder that holds anything but an unfinished run."""
    require(out.is_dir() or not out.exists(), f"{out} is not a folder: choose another --out")
    staging = out / UNFINISHED
    ours = {UNFINISHED, *_moved_names(staging)} if _is_ours(staging) else set()
    others = sorted(path.name for path in out.glob("*") if path.name not in ours)
    if others:
        raise HaeError(f"{out} is not empty, as it holds {others[0]}: choose a new folder for --out")


def _resume_or_reset(out: Path, request: str) -> None:
    staging = out / UNFINISHED
    for name in _moved_names(staging):
        if (out / name).exists():
            (out / name).rename(staging / DATA / name)
    (staging / MOVED).unlink(missing_ok=True)
    if not (staging / REQUEST).exists() or (staging / REQUEST).read_text() != request:
        if (staging / DATA).exists():
            shutil.rmtree(staging / DATA)
        write_whole(staging / REQUEST, request.encode())
    (staging / DATA).mkdir(exist_ok=True)


def _move_into_place(out: Path) -> None:
    staging = out / UNFINISHED
    for draft in list(staging.rglob(f".*{DRAFT}")):
        draft.unlink()
    finished = list((staging / DATA).iterdir())
    write_whole(staging / MOVED, "/".join(path.name for path in finished).encode())
    for path in finished:
        path.rename(out / path.name)
    (staging / MOVED).unlink()
    (staging / DATA).rmdir()
    (staging / REQUEST).unlink()


@contextmanager
def staged(out: Path, request: str) -> Iterator[Path]:
    """The folder to fill, with what an equal request left there. If the block ends well, its content moves to `out`."""
    require_unused(out)
    staging = out / UNFINISHED
    staging.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(staging / LOCK).acquire(blocking=False)
    except Timeout:
        raise HaeError(f"another command is writing to {out}: choose a new folder for --out") from None
    try:
        with lock:
            require_unused(out)  # Another command may have finished meanwhile.
            _resume_or_reset(out, request)
            yield staging / DATA
            _move_into_place(out)
    finally:
        if not (staging / REQUEST).exists():
            with suppress(OSError):
                (staging / LOCK).unlink(missing_ok=True)
                staging.rmdir()
