"""An attempt's traffic with the store, on side threads, so that a slow or absent store holds up no step.

Each class is a context manager, for use from one thread. None of the side threads touches a tensor.
"""

import json
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self, TypeVar

from pipeline.store.artifacts import Attempt, Store
from pipeline.store.backends import Bucket, StorageError
from pipeline.store.checkpoints import note_attempt, save_checkpoint
from pipeline.store.record import Progress

POLL_SECONDS = 1.0
# At least this many seconds of training for each second that a checkpoint takes to write to the local disk.
TRAINING_PER_SAVING = 10
# In S3, a checkpoint of n times this size is written n times less often: at most 15 GB an hour, by default.
S3_BYTES_PER_INTERVAL = 250e6
# How long an attempt that has failed still waits for its last good checkpoint to arrive.
SALVAGE_SECONDS = 60

Result = TypeVar("Result")


def in_thread(work: Callable[[], Result]) -> futures.Future[Result]:
    """Start `work` on a daemon thread which, unlike a pool's, cannot keep a stopped run from exiting."""
    future: futures.Future[Result] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def stop_request(attempt: Attempt) -> str:
    """The name that the driver creates in the store to ask for a checkpoint and a stop."""
    return f"{attempt.folder}/stop"


class StopPoll:
    """`requested` becomes true soon after the driver has asked the attempt to stop."""

    def __init__(self, store: Store, attempt: Attempt) -> None:
        self.requested = False
        self._storage = store.storage.impatient()
        self._name = stop_request(attempt)
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._poll, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def _poll(self) -> None:
        while not self.requested and not self._closed.wait(POLL_SECONDS):
            with suppress(StorageError):
                self.requested = self._storage.read(self._name) is not None


class StatusWriter:
    """Sends progress and other small files once a second. What the store does not take is kept for the next round.

    Leaving the block waits until every file has arrived, unless the block raised.
    """

    def __init__(self, store: Store, attempt: Attempt) -> None:
        self._storage = store.storage
        self._attempt = attempt
        self._latest: Progress | None = None
        self._pending: dict[str, bytes] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._send_regularly, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._closed.set()
        if failure is None:
            self._thread.join()
            self._send_pending(self._storage.write)

    def progress(self, progress: Progress) -> None:
        self._latest = progress

    def write(self, name: str, data: bytes) -> None:
        """Queue a file, in place of any unsent one of its name. Files arrive in the order of their last `write`."""
        with self._lock:
            self._pending.pop(name, None)
            self._pending[name] = data

    def _send_regularly(self) -> None:
        write = self._storage.impatient().write
        while not self._closed.wait(POLL_SECONDS):
            with suppress(StorageError):
                self._send_progress(write)
            with suppress(StorageError):
                self._send_pending(write)

    def _send_progress(self, write: Callable[[str, bytes], None]) -> None:
        """Sent even when no step was taken: that shows the driver that the process is alive."""
        if self._latest is None:
            return
        progress = replace(self._latest, sent_at=time.time())
        write(Progress.name_in(self._attempt), json.dumps(asdict(progress)).encode())

    def _send_pending(self, write: Callable[[str, bytes], None]) -> None:
        with self._lock:
            files = list(self._pending.items())
        for name, data in files:
            write(name, data)
            with self._lock:
                if self._pending[name] is data:
                    del self._pending[name]


class CheckpointUploader:
    """Copies checkpoints from the local disk into the store, in order, and says when the next is due.

    Leaving the block waits until the last one has arrived.

    Args:
        source: The digest of the code that the attempt runs.
        steps: The length that its schedules are made for.
        seconds: The least time between two checkpoints.
    """

    def __init__(self, store: Store, attempt: Attempt, source: str, steps: int, seconds: float) -> None:
        self._store = store
        self._attempt = attempt
        self._source = source
        self._steps = steps
        self._seconds = seconds
        self._due_at = time.monotonic() + seconds
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._upload: futures.Future[None] = futures.Future()
        self._upload.set_result(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._scratch:
            if failure is None:
                self._upload.result()
            else:
                futures.wait([self._upload], SALVAGE_SECONDS)

    def due(self) -> bool:
        """False while an upload is under way. Raises the error of one that has failed for good."""
        if not self._upload.done():
            return False
        self._upload.result()
        return time.monotonic() >= self._due_at

    def save(self, step: int, write: Callable[[Path], None]) -> None:
        """Call `write` with a local path, and return as soon as it has."""
        file = Path(self._scratch.name, f"{step}.safetensors")
        began = time.monotonic()
        write(file)
        ended = time.monotonic()

        interval = self._seconds
        if isinstance(self._store.storage, Bucket):
            interval *= max(file.stat().st_size / S3_BYTES_PER_INTERVAL, 1)
        self._due_at = ended + max(interval, TRAINING_PER_SAVING * (ended - began))

        previous = self._upload
        self._upload = in_thread(lambda: self._send(previous, step, file))

    def _send(self, previous: futures.Future[None], step: int, file: Path) -> None:
        previous.result()
        note_attempt(self._store, self._attempt, self._source, self._steps)
        save_checkpoint(self._store, self._attempt, step, file)
        file.unlink()
