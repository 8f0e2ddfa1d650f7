"""What every Ray node that this project starts needs: free ports, time, a private folder, and its logs kept.

Run as a module, it is Ray's own command line, under `patient_raylet`.
"""

import os
import random
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from pipeline.cluster.loopback import make_ray_home

RAY_COMMAND = (sys.executable, "-m", "pipeline.cluster.ray_start")
START_TRIES = 3
# Ray's own limits of 20 to 60 s are too short for a busy machine, or for packages on a network disk.
PATIENT_ENVIRONMENT = {
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_worker_register_timeout_seconds": "300",
}
# The raylet waits a fixed 15 s for its agents to choose these ports, and then dies. Given them, it does not wait.
# Each flag of `ray start` is paired with its name in Ray's `RayParams`.
AGENT_PORTS = {
    "dashboard-agent-grpc-port": "metrics_agent_port",
    "dashboard-agent-listen-port": "dashboard_agent_listen_port",
    "metrics-export-port": "metrics_export_port",
    "runtime-env-agent-port": "runtime_env_agent_port",
}
# Above the ports of Ray's workers, and below those that the system hands out to any program.
QUIET_PORTS = range(20_000, 32_768)


def free_ports(host: str, names: Iterable[str]) -> dict[str, int]:
    """A different free port for each name."""
    candidates = iter(random.SystemRandom().sample(QUIET_PORTS, 1000))
    ports = {}
    with ExitStack() as held:
        for name in names:
            probe = held.enter_context(socket.socket())
            for port in candidates:
                with suppress(OSError):
                    probe.bind((host, port))
                    ports[name] = port
                    break
            else:
                raise OSError(f"cannot listen on any port of {host}")
    return ports


@contextmanager
def patient_raylet() -> Iterator[None]:
    """Ray tells the raylet only three of `AGENT_PORTS`, though it has a flag for the fourth. This adds that one.

    It rests on Ray's internals: check it again at each upgrade.
    """
    from ray._private import ray_constants, services

    start_process = services.start_ray_process

    def start_with_all_ports(command: list[str], process_type: str, *others: Any, **options: Any) -> Any:
        port = re.search(r"--listen-port=(\d+)", " ".join(command))
        if process_type == ray_constants.PROCESS_TYPE_RAYLET and port:
            command = [*command, f"--dashboard_agent_listen_port={port[1]}"]
        return start_process(command, process_type, *others, **options)

    with mock.patch.object(services, "start_ray_process", start_with_all_ports):
        yield


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@dataclass(frozen=True)
class RayFolder:
    """Ray makes `temp` writable by everyone, so it lies inside a folder that only its owner can enter."""

    home: Path
    temp: Path

    def copy_logs(self, target: Path) -> None:
        """Those of every try."""
        target.mkdir(0o700, parents=True, exist_ok=True)
        for logs in self.temp.glob("session_2*/logs"):
            with suppress(OSError):  # A full disk must not hide the failure that is being reported.
                shutil.copytree(logs, target / logs.parent.name, dirs_exist_ok=True)


@contextmanager
def ray_folder() -> Iterator[RayFolder]:
    """A temporary folder for one node. Its home links to all that the user's holds, such as AWS's login tokens."""
    # Short, since Ray keeps sockets in it, and macOS's own temporary folder is too long for them.
    parent = "/tmp" if os.name == "posix" else None
    with tempfile.TemporaryDirectory(prefix="hae-", dir=parent, ignore_cleanup_errors=True) as private:
        home = make_ray_home(Path(private, "home"))
        for entry in Path.home().glob("*"):
            with suppress(FileExistsError):
                (home / entry.name).symlink_to(entry)
        yield RayFolder(home, Path(private, "ray"))


if __name__ == "__main__":
    from ray.scripts.scripts import main

    with patient_raylet():
        main()
