"""How much of the cluster a stage asks for, and what happens when it is not there."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from hae.errors import require, require_at_least
from hae.training.batches import LoopConfig

MOST_CPUS_PER_WORKER = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusterConfig:
    """Where and how patiently it runs. None of this makes a stage run again.

    Args:
        workers: Training workers, each with one GPU where there are any. By default one for each GPU, or one.
        cpus_per_worker: By default the CPUs are shared out evenly, up to 16 each.
        autoscales: Ask for missing nodes and wait for them, where a fixed cluster would refuse at once.
        wait_seconds: How long to wait for new nodes, a lost one's replacement, or what other work holds.
        hang_seconds: A worker that takes no step for this long is restarted. A step that compiles gets ten times that.
        checkpoint_seconds: The least time between checkpoints. In S3, it is for each 250 MB of a checkpoint.
        grace_seconds: How long a stopped run waits for its last checkpoint.
        restarts: Failures in a row, with no new checkpoint between them, before a stage gives up.
        compile: Whether to compile the training step and, on CUDA, replay it as graphs. By default a stage on CUDA
            does so if it is long enough to repay it.
    """

    workers: int | None = None
    cpus_per_worker: int | None = None
    autoscales: bool = False
    wait_seconds: float = 300.0
    hang_seconds: float = 300.0
    checkpoint_seconds: float = 60.0
    grace_seconds: float = 25.0
    restarts: int = 3
    compile: bool | None = None

    def __post_init__(self) -> None:
        chosen = {"workers": self.workers, "cpus_per_worker": self.cpus_per_worker}
        require_at_least(1, hang_seconds=self.hang_seconds, **{k: v for k, v in chosen.items() if v is not None})
        require_at_least(0, wait_seconds=self.wait_seconds, checkpoint_seconds=self.checkpoint_seconds)
        require_at_least(0, grace_seconds=self.grace_seconds, restarts=self.restarts)


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    cpus: int
    gpus: int


def live_nodes() -> list[Node]:
    import ray

    return [
        Node(n["NodeID"], n["NodeManagerAddress"], int(n["Resources"].get("CPU", 0)), int(n["Resources"].get("GPU", 0)))
        for n in ray.nodes()
        if n["Alive"]
    ]


def room(nodes: Sequence[Node], cpus: int, gpus: float) -> int:
    """How many workers or trials of this size fit. A share of a GPU cannot span two."""
    return sum(min(n.cpus // cpus, n.gpus * int(1 / gpus + 1e-6)) if gpus else n.cpus // cpus for n in nodes)


def keeps_its_gpu(nodes: Sequence[Node]) -> bool:
    """Whether a process can serve one GPU task after another. It cannot change its GPU, and Ray may assign it any."""
    return all(node.gpus <= 1 for node in nodes)


def idle_gpu_warning(loops: Mapping[str, LoopConfig], gpus: int) -> str | None:
    """For training stages whose batch is too small for each GPU to get a pass."""
    small = {name: loop for name, loop in loops.items() if loop.most_workers < gpus}
    if not small:
        return None
    used = " and ".join(f"{name} uses {loop.most_workers}" for name, loop in small.items())
    flags = []
    for name, loop in small.items():
        batch = math.lcm(gpus * loop.least_pass, loop.micro_batch or 1)
        flags.append(f"--{name}.batch {batch} --{name}.steps {max(loop.steps * loop.batch // batch, 1)}")
    return (
        f"of {gpus} GPUs, {used}, for want of a larger batch. To train on as many images with all of them, "
        f"which changes the recipe, pass {' '.join(flags)}"
    )


def cpus_each(nodes: Sequence[Node], workers: int, gpus: float) -> int:
    """The most CPUs that each of the workers can have."""
    return max((n for n in range(1, MOST_CPUS_PER_WORKER + 1) if room(nodes, n, gpus) >= workers), default=1)


def wait_until(condition: Callable[[], bool], seconds: float, stopping: threading.Event) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline or stopping.wait(0.5):
            return False
    return True


@contextmanager
def reserved_room(config: ClusterConfig, gpu: bool, stopping: threading.Event) -> Iterator[None]:
    """Refuse a request that the cluster cannot meet, for which Ray would wait for ever.

    An autoscaler is asked to keep the nodes while the block runs.
    """
    workers = config.workers or 1
    cpus = config.cpus_per_worker or 1
    wanted = f"{workers} worker(s) with {cpus} CPU(s){' and a GPU' if gpu else ''} each"

    def fits() -> bool:
        return room(live_nodes(), cpus, gpu) >= workers

    with ExitStack() as stack:
        if config.autoscales:
            from ray.autoscaler.sdk import request_resources

            request_resources(bundles=[{"CPU": cpus} | ({"GPU": 1} if gpu else {})] * workers)
            stack.callback(request_resources, bundles=[])
            if not fits():
                log.info("waiting up to %g s for the cluster to grow to %s", config.wait_seconds, wanted)
                wait_until(fits, config.wait_seconds, stopping)
        nodes = live_nodes()
        cure = "raise --cluster.wait_seconds" if config.autoscales else "pass --cluster.autoscales true if it can grow"
        require(
            fits(),
            f"the cluster has {sum(n.cpus for n in nodes)} CPU(s) and {sum(n.gpus for n in nodes)} GPU(s), "
            f"too few for {wanted}: lower --cluster.workers, or {cure}",
        )
        yield


def affordable(
    config: ClusterConfig, workers: int, cpus: int, gpu: bool, free: dict[str, float]
) -> tuple[int, int] | None:
    """Workers, and CPUs for each, out of the free resources. Only what the user left open is lowered."""
    free_cpus = int(free.get("CPU", 0))
    most = min(free_cpus // (config.cpus_per_worker or 1), int(free.get("GPU", 0)) if gpu else workers, workers)
    if most < (workers if config.workers else 1):
        return None
    return most, min(cpus, free_cpus // most)
