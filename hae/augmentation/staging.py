"""A hidden folder in which a data set is built, so that an interrupted command can go on."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hae.errors import HaeError, require
from hae.writing import DRAFT, write_whole

UNFINISHED = ".unfinished"


def require_unused(out: Path) -> None:
    """It may hold an unfinished run: an earlier release's, or one that was stopped as it moved its files into place."""
    listed = out / UNFINISHED / "moved"
    ours = listed.read_text("utf-8").split("/") if listed.exists() else []
    others = out.exists() and any(
        not each.name.startswith(UNFINISHED) and each.name not in ours for each in out.iterdir()
    )
    require(not others, f"{out} is not empty: choose a new folder for --out")


@contextmanager
def staged(out: Path, request: str) -> Iterator[Path]:
    """The folder to fill, with what an equal request left there. If the block ends well, its content moves to `out`."""
    home = out / UNFINISHED
    root, asked, moved = home / "data", home / "request", home / "moved"
    home.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(home / "lock").acquire(blocking=False)
    except Timeout:
        raise HaeError(f"another command is writing to {out}") from None
    with lock:
        if moved.exists():
            for name in moved.read_text("utf-8").split("/"):
                if (out / name).exists():
                    (out / name).rename(root / name)
            moved.unlink()
        if not asked.exists() or asked.read_text() != request:
            shutil.rmtree(root, ignore_errors=True)
            write_whole(asked, request.encode())
        root.mkdir(exist_ok=True)
        yield root
        for draft in root.rglob(f".*{DRAFT}"):
            draft.unlink()
        write_whole(moved, "/".join(each.name for each in root.iterdir()).encode())
        for each in list(root.iterdir()):
            each.rename(out / each.name)
    for leftover in out.glob(f"{UNFINISHED}*"):
        shutil.rmtree(leftover)
