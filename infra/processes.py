"""Background processes that outlive the command that starts them, and are found again by id."""

import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

STOP_SECONDS = 30


class Processes:
    """A process is known by its id and its start time, so an id that the system has reused is left alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def start(self, name: str, command: Sequence[str], environment: Mapping[str, str], cwd: Path) -> None:
        with self.log(name).open("wb") as log:
            process = psutil.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.folder / f"{name}.pid").write_text(json.dumps([process.pid, process.create_time()]))

    def find(self, name: str) -> psutil.Process | None:
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, started = json.loads((self.folder / f"{name}.pid").read_text())
            process = psutil.Process(pid)
            # The start time is derived from the wall clock, which may be adjusted a little.
            if abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def stop(self, name: str) -> bool:
        """End it and its descendants. Returns whether it was running."""
        process = self.find(name)
        if process:
            family = [process, *process.children(recursive=True)]
            process.terminate()
            deadline = time.monotonic() + STOP_SECONDS
            while self.find(name) and time.monotonic() < deadline:  # psutil's own wait counts a zombie as running.
                time.sleep(0.1)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        (self.folder / f"{name}.pid").unlink(missing_ok=True)
        return process is not None
