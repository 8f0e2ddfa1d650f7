"""The studies, what each needs, and how each begins and ends."""

import logging
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from hae.configs import flatten
from hae.data.splits import Splitter, split_classes
from hae.errors import require
from hae.recipes.recipe import Recipe
from pipeline.cli.options import Options
from pipeline.cli.progress import Display
from pipeline.cli.startup import check_request, check_writable, gather_weights, networks_of
from pipeline.cluster.lease import Interrupted, Lease
from pipeline.execution.stage import Stage
from pipeline.graph import stages_for
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import Store, digest_of, timestamp
from pipeline.store.backends import Folder
from pipeline.tracking.server import open_experiment, usable, viewer
from sweeps.axes import Studied, warn_of_unread
from sweeps.execution.sweep import Sweep
from sweeps.options import SweepSettings
from sweeps.results.dashboards import MlflowStudy, trials_parquet
from sweeps.results.findings import Findings, page
from sweeps.studies import ablation, augmentation, benchmark, geometry, grid, losses, sampling, warp_ablation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """Its settings are the section of its name.

    Attributes:
        stages: Those that it may build.
        check: Raises if the settings cannot work with the recipe. If it gives a set, those networks are fetched too.
        scored_as: The recipe that its trials are scored by, or None if no pretrained network judges them.
        gpus: Each trial's share of a GPU, unless the user says.
        trains: The stage that its trials may train, if not the method's own.
        split: Gives the classes their roles.
    """

    run: Callable[[Sweep, Any], Findings]
    stages: list[Stage]
    check: Callable[[Options, Any], object] = lambda *_: None
    scored_as: Callable[[Recipe], Recipe] | None = lambda recipe: recipe
    gpus: float = 1.0
    trains: str | None = None
    split: Splitter = split_classes


def studies(recipe: Recipe) -> dict[str, Study]:
    """As they are for the recipe's method."""
    method = Studied(recipe)
    found = {
        "grid": Study(grid.run, stages_for("metrics", recipe), grid.networks),
        "sampling": Study(sampling.run, stages_for("metrics", recipe), gpus=0.25),
        "benchmark": Study(benchmark.run, method.up_to(method.stages.own), benchmark.data_sets, benchmark.in_the_field),
        "augmentation": Study(
            augmentation.run, [*method.up_to(method.stages.own), augmentation.TRUNK], scored_as=benchmark.in_the_field
        ),
        "geometry": Study(
            geometry.run,
            stages_for("disentangle", recipe),
            scored_as=None,
            gpus=0.25,
            trains="disentangle",
            split=geometry.split,
        ),
    }
    if ablating := {each.STAGE: each for each in (ablation, warp_ablation)}.get(method.trains):
        found["losses"] = Study(losses.run, stages_for("all", recipe), lambda _, config: config.rung_steps(recipe))
        found["ablation"] = Study(
            ablating.run, stages_for(method.trains, recipe), lambda _, config: ablating.variants(recipe, config)
        )
    return found


def _run_study(study: Study, sweep: Sweep, config: Any, settings: dict[str, Any]) -> None:
    out, folder = sweep.options.out, sweep.folder
    try:
        findings = study.run(sweep, config)
    except BaseException as error:
        sweep.mlflow.close("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
        raise
    results = list(sweep.results.values())
    files = findings.files | {
        "trials.parquet": trials_parquet(results),
        "report.html": page(sweep.study, findings, results, settings),
    }
    for name, data in files.items():
        out.write(f"{folder}/{name}", data)
    for name in out.listing(f"{folder}/tensorboard/"):  # Trials of other settings would mix with these.
        if name.split("/")[-2] not in sweep.results:
            out.delete(name)
    sweep.mlflow.close("FINISHED", results, files)

    place = f"{out.uri}/{folder}"
    log.info("\n%s\n", "\n".join(findings.summary))
    log.info("Report       %s/report.html", Path(place).as_uri() if isinstance(out, Folder) else place)
    log.info("Beside it    %s", ", ".join(name for name in files if name != "report.html"))
    log.info("MLflow       %s", viewer(sweep.mlflow.experiment, sweep.mlflow.parent))
    events = shlex.quote(f"{place}/tensorboard")
    log.info(
        "TensorBoard  %s\n",
        f"{shlex.quote(sys.executable)} -m tensorboard.main --logdir {events}"
        if isinstance(out, Folder)
        else f"copy {events}",
    )


def run_studies(options: Options, settings: SweepSettings, apply: bool, display: Display) -> None:
    """All of them are checked, and their networks fetched, before the first begins."""
    possible, method = studies(options.recipe), options.recipe.generate.method
    for name in options.command.split():
        require(name in possible, f"the study {name} varies training losses, and {method} has none")
    store, chosen = Store(options.store), {name: possible[name] for name in options.command.split()}
    store.check_format()
    sources = {
        split: read_source(options.data, options.unseen, options.recipe.data, options.recipe.seed, split)
        for split in {study.split for study in chosen.values()}
    }
    stages = [stage for study in chosen.values() for stage in study.stages] + (
        stages_for("all", options.recipe) if apply else []
    )
    check_request(replace(options, redo=options.redo - {"trials"}), stages)
    networks = networks_of(stages, options)
    for name, study in chosen.items():
        if isinstance(more := study.check(options, getattr(settings, name)), set):
            networks |= more
        warn_of_unread(name, getattr(settings, name), options.recipe)
        networks |= study.scored_as(options.recipe).metrics.networks if study.scored_as else set()

    with open_experiment(options.name, options.out) as experiment, Lease(options, store, store.initialise()) as lease:
        check_writable(options)
        weights, started, redone = gather_weights(options, store, networks), timestamp(), set[str]()
        for name, study in chosen.items():
            config, source = getattr(settings, name), sources[study.split]
            shown = {name: asdict(config)} | asdict(
                study.scored_as(options.recipe) if study.scored_as else options.recipe
            )
            identity = digest_of([lease.store_id, source.digest, source.roles, shown])[:16]
            with usable():
                parent = MlflowStudy(experiment, name, identity, flatten(shown))
            sweep = Sweep(
                name,
                options,
                settings.trials,
                apply,
                study.gpus,
                study.trains or Studied(options.recipe).trains,
                source,
                weights,
                lease,
                display,
                parent,
                started,
                redone,
            )
            _run_study(study, sweep, config, shown)
