"""End a worker whose training has stopped moving. Ray's own poll is answered by another thread, and cannot see it."""

import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.store.artifacts import Attempt, Store
from pipeline.store.backends import StorageError

# For the first step, which waits for downloads, for any that compiles, and for the export after the last.
PATIENCE_AT_THE_ENDS = 10


def stall_note(attempt: Attempt) -> str:
    """The name in the store under which a stalled worker says where it stood."""
    return f"{attempt.folder}/stalled"


class Watchdog:
    """Watches the thread that enters it."""

    def __init__(self, seconds: float, store: Store, attempt: Attempt) -> None:
        self.seconds = seconds
        self.store = store
        self.attempt = attempt
        self._ended = threading.Event()

    def __enter__(self) -> "Watchdog":
        self.beat(between_steps=False)
        threading.Thread(target=self._watch, args=[threading.get_ident()], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def beat(self, between_steps: bool) -> None:
        self._last = time.monotonic(), self.seconds * (1 if between_steps else PATIENCE_AT_THE_ENDS)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a transfer, which may be slow at any length, and which gives up by itself when the store is gone."""
        self._last = time.monotonic(), math.inf
        try:
            yield
        finally:
            self.beat(between_steps=False)

    def _watch(self, thread: int) -> None:
        while not self._ended.wait(min(self.seconds / 4, 1)):
            since, allowed = self._last
            if time.monotonic() - since > allowed:
                where = traceback.extract_stack(sys._current_frames()[thread])[-1]
                note = f"no step for {allowed:g} s (--cluster.hang_seconds), in {where.name} of {where.filename}"
                with suppress(StorageError):
                    self.store.storage.impatient().write(stall_note(self.attempt), note.encode())
                os._exit(1)  # A thread that is stuck in a collective or a kernel cannot be interrupted.
