"""Join the Ray cluster that this job was submitted to, or start one."""

import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
import torch

from hae.compute import Compute, DeviceName, Precision, choose_device, gpu_fault
from hae.errors import HaeError, one_line, require
from pipeline.cluster.preflight import check_nodes
from pipeline.cluster.ray_start import (
    AGENT_PORTS,
    PATIENT_ENVIRONMENT,
    START_TRIES,
    RayFolder,
    free_ports,
    kill,
    patient_raylet,
    ray_folder,
)
from pipeline.cluster.resources import ClusterConfig, live_nodes, reserved_room
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder

OBJECT_STORE_BYTES = 1 << 29
TOO_LONG_FOR_A_CPU = "This run would take days on the CPU: pass --device cpu to start it all the same"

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


def _init_own_ray(folder: RayFolder) -> None:
    """One try. `ray.init` takes only one of the agents' ports, so the others go in through its internals."""
    from ray._private import parameter

    ports: dict[str, Any] = free_ports("127.0.0.1", AGENT_PORTS.values())
    metrics_export_port = ports.pop("metrics_export_port")
    users_home = str(Path.home())
    os.environ["HOME"] = str(folder.home)
    try:
        with patient_raylet(), mock.patch.object(parameter, "RayParams", partial(parameter.RayParams, **ports)):
            ray.init(
                "local",
                num_gpus=torch.cuda.device_count(),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": users_home}},
                _metrics_export_port=metrics_export_port,
                _temp_dir=str(folder.temp),
            )
    finally:
        os.environ["HOME"] = users_home


def _start_own_ray(folder: RayFolder) -> None:
    for name, value in PATIENT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    earlier_children = set(psutil.Process().children(recursive=True))
    for tries_left in reversed(range(START_TRIES)):
        try:
            _init_own_ray(folder)
        except Exception as error:  # Ray raises a bare Exception when its start times out.
            ray.shutdown()
            kill(set(psutil.Process().children(recursive=True)) - earlier_children)
            if tries_left:
                log.warning("Ray did not start: trying again")
                continue
            logs = Path(tempfile.mkdtemp(prefix="hae-ray-logs-"))
            folder.copy_logs(logs)
            cause = one_line(error)[:200]
            raise HaeError(f"Ray did not start in {START_TRIES} tries ({cause}): its logs are in {logs}") from error
        return


@contextmanager
def _own_ray() -> Iterator[None]:
    with ray_folder() as folder:
        _start_own_ray(folder)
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

    A `long` run is refused where it would fall back from a GPU to the CPU, or on a cluster that has no GPU.
    """
    own = not os.environ.get("RAY_ADDRESS")
    if own:
        if device == "auto" and (fault := gpu_fault()):
            require(not long, f"{fault}. {TOO_LONG_FOR_A_CPU}")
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
            require(device == "cuda" or not long, f"the cluster has no GPU. {TOO_LONG_FOR_A_CPU}")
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
