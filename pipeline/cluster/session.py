"""Join the Ray cluster that this job was submitted to, or start one, and check it before any training."""

import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hae.compute import Compute, DeviceName, Precision, choose_device
from hae.errors import HaeError, require
from pipeline.cluster.loopback import make_ray_home
from pipeline.cluster.resources import ClusterConfig, Node, live_nodes, require_room
from pipeline.code import code_version
from pipeline.store.artifacts import Store
from pipeline.store.storage import Folder

OBJECT_STORE_BYTES = 1 << 29

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """`stopping` is set when the user interrupts the run."""

    config: ClusterConfig
    device: DeviceName
    precision: Precision
    stopping: threading.Event

    @property
    def gpu(self) -> bool:
        return self.device == "cuda"


@contextmanager
def _own_ray() -> Iterator[None]:
    # Short, since Ray keeps sockets in it, and macOS's own temporary folder is too long for them.
    with tempfile.TemporaryDirectory(
        prefix="hae-", dir="/tmp" if os.name == "posix" else None, ignore_cleanup_errors=True
    ) as scratch:
        home = str(Path.home())
        os.environ.update(
            HOME=str(make_ray_home(Path(scratch))), RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex()
        )
        try:
            ray.init(
                "local",
                num_gpus=torch.cuda.device_count(),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
                _temp_dir=scratch,
            )
        finally:
            os.environ["HOME"] = home
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _users_ray() -> Iterator[None]:
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise HaeError(f"no Ray cluster answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _inspect_node(store: Store, store_id: str, device: DeviceName, precision: Precision) -> str:
    """Import every stage, use the device, read the store, and return the code's version."""
    import pipeline.graph  # noqa: F401

    torch.ones(1, device=Compute.choose(device, precision).device).sum().item()
    found = store.storage.read("store.json") or b""
    require(store_id.encode() in found, f"it does not see the same store at {store.storage.uri}")
    return code_version()


def _check_nodes(nodes: list[Node], cluster: Cluster, store: Store, store_id: str) -> None:
    def start(node: Node) -> Any:
        gpu = cluster.gpu and node.gpus > 0
        task = ray.remote(_inspect_node).options(
            num_cpus=0,
            num_gpus=0.001 if gpu else 0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        )
        return task.remote(
            store, store_id, *((cluster.device, cluster.precision) if gpu or not cluster.gpu else ("cpu", "auto"))
        )

    for node, answer in [(node, start(node)) for node in nodes]:
        try:
            version = ray.get(answer, timeout=max(cluster.config.wait_seconds, 600))
        except ray.exceptions.GetTimeoutError as error:
            raise HaeError(
                f"the node {node.address} did not answer its check: are its GPUs held by another job?"
            ) from error
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", error)).strip().splitlines()[-1]
            raise HaeError(f"the node {node.address} cannot run this job: {cause}") from error
        require(
            version == code_version(),
            f"the node {node.address} has code {version} and the driver {code_version()}: submit with --working-dir",
        )


@contextmanager
def open_cluster(
    config: ClusterConfig,
    device: DeviceName,
    precision: Precision,
    store: Store,
    store_id: str,
    stopping: threading.Event,
) -> Iterator[Cluster]:
    """Call it from the main thread: the processes of a Ray that it starts die with the calling thread."""
    own = not os.environ.get("RAY_ADDRESS")
    if own:
        device = choose_device(device).type  # type: ignore[assignment]
        Compute.choose(device, precision)
        require(device != "mps" or (config.workers or 1) == 1, "the mps device takes one worker only")
    with ExitStack() as stack:
        stack.enter_context(_own_ray() if own else _users_ray())
        if device == "auto":
            device = "cuda" if any(node.gpus for node in live_nodes()) else "cpu"
        cluster = Cluster(config, device, precision, stopping)
        require_room(config, cluster.gpu, stopping)
        nodes = live_nodes()
        require(
            not isinstance(store.storage, Folder) or (len(nodes) == 1 and not config.autoscales),
            f"the store {store.storage.uri} is a local folder, which other nodes cannot see: pass --store s3://...",
        )
        if not own:
            _check_nodes(nodes, cluster, store, store_id)
        log.info("Ray: %d node(s), %d CPU(s), device %s", len(nodes), sum(n.cpus for n in nodes), device)
        yield cluster
