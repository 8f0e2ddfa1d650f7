"""Take the measurements, in a store of their own, and report them."""

import json
import logging
import secrets
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hae.errors import require
from hae.networks.pretrained import Pretrained, WeightsConfig
from pipeline.bench.growth import growth
from pipeline.bench.workers import paces
from pipeline.cli.options import Options
from pipeline.cli.progress import Display
from pipeline.cli.startup import check_request, check_writable, gather_weights, networks_of
from pipeline.cluster.lease import Lease
from pipeline.graph import stages_for
from pipeline.store.artifacts import Store
from pipeline.store.backends import open_storage

# Long enough to hold a checkpoint at the usual interval.
CHECKPOINTS_LONG = 1.5

log = logging.getLogger(__name__)


def _keep(figures: dict[str, Any], options: Options) -> None:
    options.out.write("bench.json", json.dumps(figures, indent=1).encode())


def _report_paces(figures: dict[str, Any]) -> None:
    ours = figures["ray_train"]["step_seconds"]
    bare = figures["ray_train"]["bare_step_seconds"]
    slower = 100 * (ours / statistics.mean(bare) - 1)
    log.info("A step under Ray Train: %.4f s, %+.1f%% on the bare loop's %.4f and %.4f s", ours, slower, *bare)
    for row in figures["workers"]:
        log.info(
            "%(workers)d worker(s) with %(cpus_each)d CPU(s) each: %(images_per_second).1f images a second, "
            "and %(percent).0f%% of a step on exchanging gradients",
            row | {"percent": 100 * row["exchange_share"]},
        )


def _report_growth(stages: dict[str, list[dict[str, float]]]) -> None:
    for name, rows in stages.items():
        cells = (f"{row['images']} images in {row['seconds']:.1f} s and {row['peak_memory_mb']:.0f} MB" for row in rows)
        log.info("%s: %s (%.1f times as long)", name, ", ".join(cells), rows[1]["seconds"] / rows[0]["seconds"])


@contextmanager
def scratch_lease(options: Options) -> Iterator[Lease]:
    """A lease on a store of its own, inside the run's, which is emptied afterwards."""
    storage = open_storage(f"{options.store.uri}/{options.command}-{secrets.token_hex(4)}")
    try:
        store = Store(storage)
        with Lease(replace(options, store=storage), store, store.initialise()) as lease:
            yield lease
    finally:
        for name in storage.listing(""):
            storage.delete(name)


def prepared(options: Options, networks: set[Pretrained]) -> Options:
    """Options that name the store's own copies of the pretrained networks, so that a scratch store downloads none."""
    check_writable(options)
    store = Store(options.store)
    store.initialise()
    stored = gather_weights(options, store, networks)
    files = {name: str(store.fetch(artifact) / min(artifact.files)) for name, artifact in stored.items()}
    return replace(options, weights=WeightsConfig(**files))


def bench(options: Options, display: Display) -> None:
    require(not (options.origin or options.redo), "bench trains from nothing: leave out --from, --init and --redo")
    check_request(options, [])
    networks = networks_of(stages_for("metrics", options.recipe), options)
    options = prepared(options, networks)
    with scratch_lease(options) as lease:
        weights = gather_weights(options, lease.store, networks)
        figures = paces(lease, weights, display, CHECKPOINTS_LONG * options.cluster.checkpoint_seconds)
    _keep(figures, options)
    _report_paces(figures)
    figures["growth"] = growth(options)
    _keep(figures, options)
    _report_growth(figures["growth"])
    log.info("Figures   %s/bench.json", options.out.uri)
