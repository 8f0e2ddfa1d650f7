"""The studies, what each needs, and how each begins and ends."""

import logging
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from hae.configs import flatten
from hae.data.splits import Splitter, split_classes
from hae.errors import HaeError, require
from hae.methods import PAPERS_METHOD
from hae.recipes.recipe import Recipe
from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.cli.progress import Display
from pipeline.cli.startup import check_request, check_writable, gather_weights, networks_of
from pipeline.cluster.lease import Interrupted, Lease
from pipeline.cluster.requeue import job_start
from pipeline.graph import stages_for
from pipeline.inputs.data import read_source
from pipeline.pages.titles import titled
from pipeline.store.artifacts import Store, digest_of, timestamp
from pipeline.store.backends import Folder
from pipeline.tracking.server import open_experiment, usable, viewer
from sweeps.axes import Studied, focused_on
from sweeps.edits import OptionLists
from sweeps.execution.sweep import Sweep, todays_recipe
from sweeps.options import Request
from sweeps.results.dashboards import MlflowStudy, trials_parquet
from sweeps.results.findings import BEST_SETTINGS, Findings, page
from sweeps.studies import ablation, ablation_parts, augmentation, benchmark, geometry, grid, losses, sampling

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """A study, whose settings are the section of its name.

    Attributes:
        stages: Those that it may build.
        check: Raises if the settings cannot work with the recipe. If it gives a set, those networks are fetched too.
        scored_as: The recipe that its trials are scored by, or None if no pretrained network judges them.
        gpus: Each trial's share of a GPU, unless the user says.
        trains: The stage that its trials may train, if not the method's own.
        split: Gives the classes their roles.
        tunes: Whether settings are chosen by its scores, which are then those of the validation classes.
        one_method: Whether it studies the recipe's default method.
    """

    run: Callable[[Sweep, Any], Findings]
    stages: list[Stage]
    check: Callable[[Options, Any], object] = lambda *_: None
    scored_as: Callable[[Recipe], Recipe] | None = lambda recipe: recipe
    gpus: float = 1.0
    trains: str | None = None
    split: Splitter = split_classes
    tunes: bool = False
    one_method: bool = True


def studies(recipe: Recipe, model: Recipe) -> dict[str, Study]:
    """The studies that are possible for the recipe's default method. `model` has every method that the user keeps."""
    method = Studied(recipe)
    trained = method.up_to(method.own)
    possible = {
        "grid": Study(grid.run, stages_for("metrics", recipe), grid.networks, tunes=True, one_method=False),
        "sampling": Study(
            sampling.run,
            stages_for("metrics", todays_recipe(recipe, model)),
            lambda _, config: config.axes(recipe, "sampling"),
            gpus=0.25,
            tunes=True,
        ),
        "benchmark": Study(benchmark.run, trained, benchmark.data_sets, benchmark.in_the_field),
        "augmentation": Study(
            augmentation.run,
            [*trained, augmentation.TRUNK],
            lambda _, config: config.axis(recipe),
            benchmark.in_the_field,
        ),
        "geometry": Study(
            geometry.run,
            stages_for("disentangle", recipe),
            scored_as=None,
            gpus=0.25,
            trains="disentangle",
            split=geometry.split,
            one_method=False,
        ),
    }
    if method.has_losses:
        possible["losses"] = Study(losses.run, stages_for("all", model), losses.check, tunes=True)
    if method.name == PAPERS_METHOD:
        possible["ablation"] = Study(ablation.run, stages_for(method.trains, recipe), ablation.check)
    elif method.has_losses and method.calibrated:
        possible["ablation"] = Study(ablation_parts.run, stages_for(method.trains, recipe), ablation_parts.check)
    return possible


def _choose(request: Request, recipe: Recipe) -> dict[str, Study]:
    model = request.options.recipe
    possible = studies(recipe, model)
    names = request.options.command.split()
    for name in names:
        if name not in possible:
            able = [method for method in model.trained if name in studies(focused_on(model, method), model)]
            advice = f"pass --method {' or '.join(able)}" if able else "the grid study varies any setting"
            raise HaeError(f"the study {name} has no training losses of {recipe.generate.method} to vary: {advice}")
        require(not (possible[name].tunes and recipe.data.train_on_validation), f"{name} {grid.TRAINED_ON}")
    return {name: possible[name] for name in names}


def _which_method(request: Request, recipe: Recipe) -> str:
    reason = "which --method names" if request.method else "the recipe's default; --method names another"
    return f"The method studied is {recipe.generate.method}, {reason}."


def _run_study(study: Study, sweep: Sweep, config: Any, settings: dict[str, Any], closing: list[str]) -> None:
    out = sweep.options.out
    folder = sweep.folder
    try:
        findings = study.run(sweep, config)
    except BaseException as error:
        sweep.mlflow.close("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
        raise
    findings = replace(findings, summary=[*findings.summary, *closing])
    results = list(sweep.results.values())
    files = findings.files | {
        "trials.parquet": trials_parquet(results),
        "report.html": titled(page(sweep.study, findings, results, settings), sweep.options.data, datetime.now()),
    }
    for name, data in files.items():
        out.write(f"{folder}/{name}", data)
    if BEST_SETTINGS not in files:  # An earlier run's would pass for this one's.
        for name in out.listing(f"{folder}/{BEST_SETTINGS}"):
            out.delete(name)
    for name in out.listing(f"{folder}/tensorboard/"):  # Trials of other settings would mix with these.
        if name.split("/")[-2] not in sweep.results:
            out.delete(name)
    sweep.mlflow.close("FINISHED", results, files, findings)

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


def run_studies(request: Request, display: Display) -> None:
    """Check every study, and fetch its networks, before the first begins."""
    model = request.options.recipe
    recipe = focused_on(model, request.method) if request.method else model
    options = replace(request.options, recipe=recipe)
    chosen = _choose(request, recipe)
    store = Store(options.store)
    store.check_format()
    sources = {
        split: read_source(options.data, options.unseen, recipe.data, recipe.seed, split)
        for split in {study.split for study in chosen.values()}
    }
    stages = [stage for study in chosen.values() for stage in study.stages]
    if request.apply:
        stages += stages_for("all", model)
    check_request(replace(options, redo=options.redo - {"trials"}), stages)
    networks = networks_of(stages, options)
    for name, study in chosen.items():
        config = getattr(request.settings, name)
        checked = study.check(options, config)
        if isinstance(checked, set):
            networks |= checked
        if isinstance(config, OptionLists):
            config.warn_of_unread(recipe, name)
        if study.scored_as:
            networks |= study.scored_as(recipe).metrics.networks

    with open_experiment(options.name, options.out) as experiment, Lease(options, store, store.initialise()) as lease:
        check_writable(options)
        weights = gather_weights(options, store, networks)
        started = job_start(store) if options.redo else timestamp()
        redone: set[str] = set()
        for name, study in chosen.items():
            config = getattr(request.settings, name)
            source = sources[study.split]
            shown = {name: asdict(config)} | asdict(study.scored_as(recipe) if study.scored_as else recipe)
            identity = digest_of([lease.store_id, source.digest, source.roles, shown])[:16]
            with usable():
                parent = MlflowStudy(experiment, name, identity, flatten(shown))
            sweep = Sweep(
                study=name,
                options=options,
                model=model,
                trials=request.settings.trials,
                apply=request.apply,
                gpus=study.gpus,
                trains=study.trains or Studied(recipe).trains,
                source=source,
                weights=weights,
                lease=lease,
                display=display,
                mlflow=parent,
                started=started,
                redone=redone,
            )
            closing = [_which_method(request, recipe)] if study.one_method else []
            for line in closing:
                log.info("%s: %s", name, line)
            _run_study(study, sweep, config, shown, closing)
