"""Before any training, check each node's imports, code, store and GPU."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hae.compute import Compute, DeviceName, Precision
from hae.errors import HaeError, require
from pipeline.cluster.resources import Node, live_nodes
from pipeline.execution.code import code_version
from pipeline.store.artifacts import Store
from pipeline.store.backends import Bucket

# A node's first task waits for the job's dependencies to be installed there.
INSTALL_SECONDS = 1800
GPU_SECONDS = 60

log = logging.getLogger(__name__)


def _use_device(device: DeviceName, precision: Precision) -> None:
    torch.ones(1, device=Compute.choose(device, precision).device).sum().item()


def _inspect(store: Store, store_id: str, version: str, device: DeviceName, precision: Precision) -> None:
    import pipeline.graph  # noqa: F401

    require(
        code_version() == version, f"it has code {code_version()} and the driver {version}: submit with --working-dir"
    )
    storage = store.storage
    if isinstance(storage, Bucket):  # This node may have no route to it, which is no outage to wait out.
        storage = replace(storage, reached=False)
    found = storage.read("store.json") or b""
    cure = "pass --store s3://..., or a folder that all nodes share"
    require(store_id.encode() in found, f"it does not see the same store at {store.storage.uri}: {cure}")
    if device != "cuda":
        _use_device(device, precision)


def _silent(nodes: list[Node], gpus: float, seconds: float, check: Callable[..., None], *given: Any) -> Iterator[Node]:
    """Run a check on each node, and yield those that do not answer in time. A node that is lost is passed over."""
    task = ray.remote(num_cpus=0, num_gpus=gpus)(check)
    answers = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)).remote(*given)
        for node in nodes
    ]
    ready, _ = ray.wait(answers, num_returns=len(answers), timeout=seconds)
    for node, answer in zip(nodes, answers, strict=True):
        if answer not in ready:
            ray.cancel(answer, force=True)
            yield node
            continue
        try:
            ray.get(answer)
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", error)).strip().splitlines()[-1]
            if node in live_nodes():
                raise HaeError(f"the node {node.address} cannot run this job: {cause}") from error


def check_nodes(nodes: list[Node], device: DeviceName, precision: Precision, store: Store, store_id: str) -> None:
    for node in _silent(nodes, 0, INSTALL_SECONDS, _inspect, store, store_id, code_version(), device, precision):
        raise HaeError(f"the node {node.address} did not answer its check within {INSTALL_SECONDS} s")
    if device == "cuda":
        for node in _silent([node for node in nodes if node.gpus], 0.001, GPU_SECONDS, _use_device, device, precision):
            log.warning("the GPUs of the node %s are held by other work, and were not checked", node.address)
