"""python -m pipeline.run all|STAGE|status|upload. `--help` lists the options."""

import logging
import os
import shlex
import sys
from collections.abc import Sequence

from hae.errors import HaeError, one_line, require
from hae.registry import quiet_mlflow
from hae.training.team import Team
from pipeline.cluster.loopback import LOOPBACK_ENVIRONMENT
from pipeline.graph import Stage, stages_for
from pipeline.inputs import ensure_weights, local_copy, read_source, upload_data, upload_file
from pipeline.job import Source
from pipeline.options import Options, parse_options
from pipeline.progress import Display
from pipeline.status import stage_states
from pipeline.store.artifacts import Artifact, Store
from pipeline.store.storage import Folder

log = logging.getLogger("pipeline")


def _weights(options: Options, store: Store, stages: list[Stage]) -> dict[str, Artifact]:
    names = {name for stage in stages for name in stage.networks(options.recipe)}
    return {name: ensure_weights(store, name, options.weights) for name in sorted(names)}


def _check_request(options: Options, stages: list[Stage]) -> None:
    for name in options.redo:
        require(name in [stage.name for stage in stages], f"--redo {name} is not needed for {options.command}")
    for stage in stages:
        if stage.train:
            try:
                Team(size=options.cluster.workers or 1).share(stage.loop(options.recipe).micro_batches)
            except HaeError as error:
                raise HaeError(f"{stage.name}: {error}") from None
    for flag, storage in (("--out", options.out), ("--store", options.store)):
        require(
            not (isinstance(storage, Folder) and "working_dir_files" in storage.root.parts),
            f"{flag} {storage.uri} is inside this job's temporary folder, which Ray deletes: "
            "give s3://... or an absolute path",
        )


def _upload(options: Options, store: Store, source: Source) -> None:
    store.initialise()
    _weights(options, store, stages_for("all"))
    flags = ["--preset", options.preset, "--store", store.storage.uri]
    if source.path:
        flags += ["--data", upload_data(store, source.path)]
    files = {"unseen": options.unseen} | {f"weights.{name}": file for name, file in vars(options.weights).items()}
    for flag, file in files.items():
        if file:
            flags += [f"--{flag}", upload_file(store, local_copy(file))]
    log.info("The store holds all that the nodes need. Train with:\npython -m pipeline.run all %s", shlex.join(flags))


def _build(options: Options, store: Store, source: Source, display: Display) -> None:
    # Ray and MLflow read these as they are imported.
    quiet_mlflow()
    os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")
    if not os.environ.get("RAY_ADDRESS"):
        os.environ.update(LOOPBACK_ENVIRONMENT)
    from pipeline.publish import publish
    from pipeline.runner import Runner
    from pipeline.tracking.runs import Tracker
    from pipeline.tracking.server import open_experiment, usable

    stages = stages_for(options.command)
    _check_request(options, stages)
    with open_experiment(options.name, options.out) as experiment:
        store_id = store.initialise()
        options.out.write(".writable", b"")
        options.out.delete(".writable")
        runner = Runner(options, store, store_id, source, _weights(options, store, stages))
        with usable():
            tracker = Tracker(experiment, options, store, store_id, source.digest)
        with tracker.following(runner.builds):
            runner.run(stages, display)
        publish(options, tracker, runner.builds)


def main(arguments: Sequence[str]) -> int:
    display = Display()
    log.handlers, log.propagate = [display], False
    log.setLevel(logging.INFO)
    try:
        options = parse_options(arguments)
        store = Store(options.store)
        store.check_format()
        source = read_source(options.data, options.unseen, options.recipe.data, options.recipe.seed)
        if options.command == "status":
            for name, state, remark in stage_states(options, store, source):
                log.info("%-10s %-8s %s", name, state, remark)
        elif options.command == "upload":
            _upload(options, store, source)
        else:
            _build(options, store, source, display)
    except (HaeError, OSError) as error:
        display.close()
        print(f"error: {one_line(error)}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        return 130
    finally:
        display.close()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
