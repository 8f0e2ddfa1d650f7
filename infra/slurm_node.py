"""One Ray node of a Slurm job. It prints the head's address when it is up, and ends at a line on its input."""

import argparse
import ipaddress
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from hae.errors import HaeError, require
from pipeline.cluster.ray_start import AGENT_PORTS, RAY_COMMAND, START_TRIES, RayFolder, free_ports, kill, ray_folder

STARTED = "Ray runtime started"
STOP_SECONDS = 10


def address_towards(peer: str) -> str:
    """This node's address on the route to another. Its own name will not do, as that often resolves to 127.0.1.1."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((peer, 9))  # This only looks up the route, and sends nothing.
        except OSError as error:
            raise HaeError(f"there is no route to the node {peer}: {error}") from error
        address = probe.getsockname()[0]
    require(not ipaddress.ip_address(address).is_loopback, f"the other node, {peer}, resolves to a loopback address")
    return address


def interface_of(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, entries in interfaces if any(entry.address == address for entry in entries))


def allocated_gpus(environment: Mapping[str, str]) -> int:
    """Not every Slurm sets the count. Ray's own detection could take the GPUs of other jobs."""
    if count := environment.get("SLURM_GPUS_ON_NODE"):
        return int(count)
    devices = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return sum(device not in ("", "-1", "NoDevFiles") for device in devices)


class Node:
    """`ray start`, as the head or, given the `head`'s address, as a further node."""

    def __init__(self, folder: RayFolder, address: str, head: str | None, cpus: int) -> None:
        self.folder = folder
        self.address = address
        self.head = head
        self.cpus = cpus
        self.process: psutil.Popen | None = None
        self.output = folder.home.with_name("ray-start.log")

    def start(self, ending: threading.Event) -> str | None:
        """One try, on new ports. Returns the head's address if it worked."""
        names = [*AGENT_PORTS] if self.head else [*AGENT_PORTS, "port", "ray-client-server-port"]
        ports = free_ports(self.address, names)
        role = [f"--address={self.head}"] if self.head else ["--head", "--include-dashboard=false"]
        command = [
            *(*RAY_COMMAND, "start", "--block", "--disable-usage-stats", *role),
            *(f"--node-ip-address={self.address}", f"--temp-dir={self.folder.temp}"),
            *(f"--num-cpus={self.cpus}", f"--num-gpus={allocated_gpus(os.environ)}"),
            *(f"--object-store-memory={1 << 29}", "--min-worker-port=0", "--max-worker-port=0"),
            *(f"--{name}={port}" for name, port in ports.items()),
        ]
        # Gloo, too, would resolve the node's own name.
        environment = {"GLOO_SOCKET_IFNAME": interface_of(self.address), **os.environ}
        environment |= {"HOME": str(self.folder.home), "PYTHONUNBUFFERED": "1"}
        with self.output.open("wb") as output:
            self.process = psutil.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        while self.running() and not ending.wait(0.2):
            if STARTED in self.output.read_text(errors="replace"):
                return self.head or f"{self.address}:{ports['port']}"
        self.stop()
        return None

    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def stop(self) -> None:
        if self.process is None:
            return
        with suppress(psutil.NoSuchProcess):
            family = [self.process, *self.process.children(recursive=True)]
            self.process.terminate()
            deadline = time.monotonic() + STOP_SECONDS
            while self.running() and time.monotonic() < deadline:
                time.sleep(0.1)
            kill(family)


def _ending() -> threading.Event:
    """`srun` passes on its input, but turns a SIGTERM into a SIGKILL, after which nothing could be cleaned up."""
    ending = threading.Event()

    def await_line() -> None:
        os.read(sys.stdin.fileno(), 1)
        ending.set()

    threading.Thread(target=await_line, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    return ending


def serve(peer: str | None, head: str | None, cpus: int, logs: Path) -> None:
    peer = head.partition(":")[0] if head else peer
    address = address_towards(peer) if peer else "127.0.0.1"
    ending = _ending()
    with ray_folder() as folder:
        node = Node(folder, address, head, cpus)
        try:
            tries = (node.start(ending) for _ in range(START_TRIES) if not ending.is_set())
            head_address = next(filter(None, tries), None)
            require(head_address or ending.is_set(), f"Ray did not start: see {logs}")
            print(head_address or "", flush=True)
            while not ending.wait(1):
                require(node.running() or ending.wait(1), f"Ray has died: see {logs}")
        finally:
            node.stop()
            folder.copy_logs(logs)
            if node.output.exists():
                (logs / node.output.name).write_bytes(node.output.read_bytes())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m infra.slurm_node", description=__doc__)
    parser.add_argument("--cpus", type=int, required=True)
    parser.add_argument("--logs", type=Path, required=True, help="receives Ray's logs at the end")
    parser.add_argument("--peer", help="for the head: another node. Without one, it listens on loopback")
    parser.add_argument("--head", help="for any other node: the head's address and port")
    options = parser.parse_args()
    try:
        serve(options.peer, options.head, options.cpus, options.logs)
    except (HaeError, OSError) as error:
        print(f"error: on {socket.gethostname()}, {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
