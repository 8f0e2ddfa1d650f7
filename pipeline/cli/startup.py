"""What `pipeline.run` and `sweeps.run` share: the log, the exit code, and the checks before Ray starts."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing

from hae.cli import exit_code_of
from hae.errors import HaeError, require
from hae.networks.pretrained import Pretrained
from hae.saving.registry import quiet_mlflow
from hae.training.job import ORIGIN
from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.cli.progress import Display
from pipeline.cluster.loopback import LOOPBACK_ENVIRONMENT
from pipeline.graph import skipped
from pipeline.inputs.origin import ensure_origin
from pipeline.inputs.weights import ensure_weights
from pipeline.store.artifacts import Artifact, Store
from pipeline.store.backends import Folder


def run_command(work: Callable[[Display], None]) -> int:
    """Run a command with its log on the console, and return its exit code."""
    display = Display()
    warnings.filterwarnings("ignore", module="PIL")
    for log in map(logging.getLogger, ("pipeline", "sweeps")):
        log.handlers = [display]
        log.propagate = False
        log.setLevel(logging.INFO)

    def work_and_close() -> None:
        with closing(display):
            work(display)

    return exit_code_of(work_and_close)


def prepare_environment() -> None:
    """Call it before Ray and MLflow are imported, which is when they read these."""
    quiet_mlflow()
    os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")
    if not os.environ.get("RAY_ADDRESS"):
        os.environ.update(LOOPBACK_ENVIRONMENT)


def networks_of(stages: Iterable[Stage], options: Options) -> set[Pretrained]:
    return {name for stage in stages for name in stage.networks(options.recipe)}


def gather_weights(options: Options, store: Store, names: set[Pretrained]) -> dict[str, Artifact]:
    """The pretrained networks in the store, with those of --from or --init."""
    weights: dict[str, Artifact] = {name: ensure_weights(store, name, options.weights) for name in sorted(names)}
    if options.recipe.origin and options.origin:
        weights[ORIGIN] = ensure_origin(store, options.recipe, options.origin)
    return weights


def check_request(options: Options, stages: list[Stage]) -> None:
    for name in skipped(options.recipe):
        require(name not in (options.command, *options.redo), f"--from skips {name}: use --init to train on from it")
    for name in options.redo:
        require(name in [stage.name for stage in stages], f"--redo {name} is not needed for {options.command}")
    for stage in stages:
        if stage.train and not stage.caps_workers:
            try:
                stage.loop(options.recipe).pass_size(options.cluster.workers or 1)
            except HaeError as error:
                raise HaeError(f"{stage.name}: {error}") from None
    for flag, storage in (("--out", options.out), ("--store", options.store)):
        require(
            not (isinstance(storage, Folder) and "working_dir_files" in storage.root.parts),
            f"{flag} {storage.uri} is inside this job's temporary folder, which Ray deletes: "
            "give s3://... or an absolute path",
        )


def check_writable(options: Options) -> None:
    options.out.write(".writable", b"")
    options.out.delete(".writable")
