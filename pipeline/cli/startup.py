"""What `pipeline.run` and `sweeps.run` share: the log, the exit code, and the checks before Ray starts."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing

from hae.cli import exit_code_of
from hae.errors import HaeError, one_line, require
from hae.metrics.published import DATA_SETS
from hae.networks.pretrained import Pretrained
from hae.saving.registry import quiet_mlflow
from hae.text import printable
from hae.training.job import ORIGIN
from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.cli.progress import Display
from pipeline.cluster.loopback import LOOPBACK_ENVIRONMENT
from pipeline.execution.job import Source
from pipeline.graph import EVERY_STAGE, skipped, stages_for
from pipeline.inputs.data import read_source
from pipeline.inputs.origin import ensure_origin
from pipeline.inputs.table1 import check_split, missing_data
from pipeline.inputs.weights import ensure_weights, missing_weights
from pipeline.store.artifacts import Artifact, Store
from pipeline.store.backends import Folder

log = logging.getLogger(__name__)


def run_command(work: Callable[[Display], None]) -> int:
    """Run a command with its log on the console, and return its exit code."""
    display = Display()
    warnings.filterwarnings("ignore", module="PIL")
    for logger in map(logging.getLogger, ("pipeline", "sweeps")):
        logger.handlers = [display]
        logger.propagate = False
        logger.setLevel(logging.INFO)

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


def _refuse_missing(missing: list[str]) -> None:
    """Name all missing files together, so that one round of fetching is enough."""
    if len(missing) == 1:
        raise HaeError(missing[0])
    for line in missing:
        log.info("- %s", printable(one_line(line)))
    require(not missing, f"the {len(missing)} files above are missing, so nothing was started")


def checked_source(options: Options, store: Store) -> Source:
    """The run's data. For Table 1 it is one more published file, so it is missed together with the networks."""
    recipe = options.recipe
    if not recipe.metrics.table1:
        return read_source(options.data, options.unseen, recipe.data, recipe.seed)
    data_set = DATA_SETS[recipe.metrics.table1]
    missing = missing_data(data_set, options.data, options.unseen, recipe.data)
    if options.command != "status":
        target = options.command if options.command in EVERY_STAGE else "all"
        missing += missing_weights(store, networks_of(stages_for(target, recipe), options), options.weights)
    _refuse_missing(missing)
    source = read_source(options.data, options.unseen, recipe.data, recipe.seed)
    check_split(data_set, source)
    return source


def gather_weights(options: Options, store: Store, names: set[Pretrained]) -> dict[str, Artifact]:
    """The pretrained networks in the store, with those of --from or --init."""
    _refuse_missing(missing_weights(store, names, options.weights))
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
