"""Join the Ray cluster that this job was submitted to, or start one."""

import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import ray
import torch

from hae.compute import Compute, DeviceName, Precision, choose_device, gpu_fault
from hae.errors import HaeError, require
from pipeline.cluster.loopback import make_ray_home
from pipeline.cluster.preflight import check_nodes
from pipeline.cluster.resources import ClusterConfig, live_nodes, reserved_room
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder

OBJECT_STORE_BYTES = 1 << 29

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """The cluster as this run sees it.

    Attributes:
        stopping: Set when the user interrupts the run.
        settled_for: The numbers of workers that were left when a wait for lost nodes ran out.
    """

    config: ClusterConfig
    device: DeviceName
    precision: Precision
    stopping: threading.Event
    settled_for: set[int] = field(default_factory=set)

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


@contextmanager
def open_cluster(
    config: ClusterConfig,
    device: DeviceName,
    precision: Precision,
    store: Store,
    store_id: str,
    stopping: threading.Event,
    long: bool,
) -> Iterator[Cluster]:
    """Call it from the main thread: the processes of a Ray that it starts die with the calling thread.

    A `long` run is refused where it would fall back from a GPU to the CPU.
    """
    own = not os.environ.get("RAY_ADDRESS")
    if own:
        if device == "auto" and (fault := gpu_fault()):
            require(
                not long, f"{fault}. This run would take days on the CPU: pass --device cpu to start it all the same"
            )
            log.warning("running on the CPU, as %s", fault)
            device = "cpu"
        device = choose_device(device).type  # type: ignore[assignment]
        Compute.choose(device, precision)
    require(device != "mps" or (config.workers or 1) == 1, "the mps device takes one worker only")
    with ExitStack() as stack:
        stack.enter_context(_own_ray() if own else _users_ray())
        if device == "auto":
            device = "cuda" if any(node.gpus for node in live_nodes()) else "cpu"
            require(
                device == "cuda" or not config.autoscales,
                "the cluster autoscales and has no GPU yet: pass --device cuda to wait for one, or --device cpu",
            )
        cluster = Cluster(config, device, precision, stopping)
        stack.enter_context(reserved_room(config, cluster.gpu, stopping))
        nodes = live_nodes()
        require(
            not (isinstance(store.storage, Folder) and config.autoscales),
            f"the store {store.storage.uri} is a local folder, which nodes that join later may not see: pass --store s3://...",
        )
        if not own:
            check_nodes(nodes, device, precision, store, store_id)
        log.info("Ray: %d node(s), %d CPU(s), device %s", len(nodes), sum(n.cpus for n in nodes), device)
        yield cluster
