"""python -m pipeline.run all|STAGE|status|upload|rehearse|bench. `--help` lists the options."""

import logging
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hae.configs import with_settings
from pipeline.cli.accepting import accepting_command
from pipeline.cli.options import Options, parse_options
from pipeline.cli.progress import Display
from pipeline.cli.startup import (
    check_request,
    check_writable,
    checked_source,
    gather_weights,
    networks_of,
    prepare_environment,
    run_command,
)
from pipeline.cli.status import stage_states
from pipeline.execution.job import Source
from pipeline.graph import CHOSEN, final_stages, skipped, stages_for
from pipeline.inputs.files import local_copy
from pipeline.inputs.upload import upload_data, upload_file, upload_origin
from pipeline.store.artifacts import Store

log = logging.getLogger("pipeline")


def _upload(options: Options, store: Store, source: Source) -> None:
    store.initialise()
    gather_weights(options, store, networks_of(stages_for("all", options.recipe), options))
    flags = ["--preset", options.preset, "--store", store.storage.uri]
    if source.path:
        flags += ["--data", upload_data(store, source.path, options.recipe.data)]
    if options.recipe.metrics.table1:
        flags += ["--metrics.table1", options.recipe.metrics.table1]
    files = {"unseen": options.unseen} | {f"weights.{name}": file for name, file in vars(options.weights).items()}
    for flag, file in files.items():
        if file:
            flags += [f"--{flag}", upload_file(store, local_copy(file))]
    if (origin := options.recipe.origin) and options.origin:
        flags += ["--init" if origin.tuned else "--from", upload_origin(store, origin.digest, options.origin)]
    log.info("The store holds all that the nodes need. Train with:\npython -m pipeline.run all %s", shlex.join(flags))


def _say_how_to_accept(arguments: Sequence[str] | None, stage: str, step: int, waiting_redos: list[str]) -> None:
    if arguments is None:
        how = f"run the program again with --{stage}.stop_at {step}"
    else:
        how = accepting_command(arguments, stage, step, waiting_redos)
    log.info("To accept %s as it is at step %d, and build what follows:\n%s", stage, step, how)


def _build(arguments: Sequence[str] | None, options: Options, store: Store, source: Source, display: Display) -> None:
    """`arguments` are None where they do not give all the settings."""
    prepare_environment()
    from pipeline.cli.publish import publish, record
    from pipeline.cluster.lease import Interrupted, Lease
    from pipeline.execution.scheduler import Scheduler
    from pipeline.tracking.runs import run_tracked
    from pipeline.tracking.server import open_experiment

    stages = stages_for(options.command, options.recipe)
    check_request(options, stages)
    with open_experiment(options.name, options.out) as experiment:
        lease = Lease(options, store, store.initialise())
        check_writable(options)
        weights = gather_weights(options, store, networks_of(stages, options))
        for name in skipped(options.recipe):
            log.info("%s: skipped, by --from", name)

        with lease:
            scheduler = Scheduler(options, lease, source, weights, measures_stored=True)
            builds = scheduler.builds
            try:
                tracker = run_tracked(scheduler, stages, experiment, display)
            except Interrupted as stop:
                if stop.saved:
                    _say_how_to_accept(arguments, *stop.saved, sorted(options.redo - builds.keys()))
                raise
            if options.final:
                record(tracker, builds)
                log.info("final: the same settings, on all %d classes", len(source.roles))
                given = weights | {name: scheduler.artifacts[name] for name in CHOSEN if name in scheduler.artifacts}
                scheduler = Scheduler(replace(options, command="final"), lease, source.all_seen(), given)
                tracker = run_tracked(scheduler, final_stages(options.recipe), experiment, display)
        publish(options, tracker, scheduler.builds, builds["data"].artifact)


def _run(arguments: Sequence[str], settings: Mapping[str, Any], display: Display) -> None:
    options = parse_options(arguments)
    options = replace(options, recipe=with_settings(options.recipe, settings))
    if options.command == "bench":
        prepare_environment()
        from pipeline.bench.run import bench

        return bench(options, display)
    store = Store(options.store)
    store.check_format()
    source = checked_source(options, store)
    if options.command == "status":
        for name, state, remark in stage_states(options, store, source):
            log.info("%-10s %-8s %s", name, state, remark)
    elif options.command == "rehearse":
        prepare_environment()
        from pipeline.bench.rehearsal import rehearse

        rehearse(options, source, display)
    elif options.command == "upload":
        _upload(options, store, source)
    else:
        _build(None if settings else arguments, options, store, source, display)


def main(arguments: Sequence[str], settings: Mapping[str, Any] | None = None) -> int:
    """Run the command, and return its exit code. `settings` are dotted ones that no flag can give: own losses."""
    return run_command(partial(_run, arguments, settings or {}))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
