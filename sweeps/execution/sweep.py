"""What a study is given: stages built once, trials run on Tune, and a place in the registry."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hae.configs import with_settings
from hae.errors import require
from hae.networks.pretrained import Pretrained
from hae.recipes.recipe import Recipe
from hae.training.job import ORIGIN
from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.cli.progress import Display
from pipeline.cli.publish import publish, record
from pipeline.cluster.lease import Lease
from pipeline.cluster.requeue import job_id
from pipeline.execution.job import Source, StoreJob
from pipeline.execution.keys import stage_settings
from pipeline.execution.scheduler import Scheduler
from pipeline.graph import EVERY_STAGE, STAGES, stages_for
from pipeline.stages.metrics import read_scores
from pipeline.store.artifacts import Artifact, digest_of
from pipeline.store.backends import open_storage
from pipeline.store.record import Progress
from pipeline.tracking.runs import Tracker, run_tracked
from sweeps.axes import Studied
from sweeps.execution.resources import TrialsConfig
from sweeps.execution.trials import Result, Search, Trial, finished, warn_of_changed_code
from sweeps.results.dashboards import MlflowStudy, write_tensorboard

log = logging.getLogger(__name__)


def _build_id(stage: Stage, recipe: Recipe, source: Source) -> str:
    return digest_of([stage.name, stage_settings(stage, recipe), source.digest, source.roles])


def todays_recipe(studied: Recipe, model: Recipe) -> Recipe:
    """The recipe whose scores a study must beat: the user's own, unless that lacks the studied method."""
    return model if studied.generate.method in model.trained else studied


@dataclass
class Sweep:
    """One study's run. The studies of one command share `lease` and `redone`.

    Attributes:
        options: Their recipe has the studied method as its default.
        model: The user's own recipe, with every method and its own default.
        gpus: The study's own share of a GPU for each trial.
        trains: The stage that its trials may train.
        started: When the command began, or the scheduled job that has restarted it.
        redone: What `--redo` has already built again.
        results: Every trial that belongs in the dashboards, by key.
    """

    study: str
    options: Options
    model: Recipe
    trials: TrialsConfig
    apply: bool
    gpus: float
    trains: str
    source: Source
    weights: Mapping[str, Artifact]
    lease: Lease
    display: Display
    mlflow: MlflowStudy
    started: str
    redone: set[str]
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return self.options.recipe

    @property
    def folder(self) -> str:
        """Under `--out`."""
        return f"sweeps/{self.study}"

    def job(self, recipe: Recipe, inputs: Mapping[str, Artifact], networks: set[Pretrained]) -> StoreJob:
        names = [*networks, ORIGIN] if Studied(recipe).fine_tunes else [*networks]
        return StoreJob(recipe, {**inputs, **{name: self.weights[name] for name in names}}, self.lease.store)

    def _scheduler(
        self, stages: list[Stage], options: Options, source: Source, given: Mapping[str, Artifact]
    ) -> Scheduler:
        redo = set()
        for stage in stages:
            build = _build_id(stage, options.recipe, source)
            if stage.name in options.redo and build not in self.redone:
                redo.add(stage.name)
                self.redone.add(build)
        options = replace(options, command=stages[-1].name, redo=frozenset(redo))
        return Scheduler(options, self.lease, source, {**self.weights, **given})

    def _run(self, scheduler: Scheduler, stages: list[Stage]) -> Tracker:
        return run_tracked(scheduler, stages, self.mlflow.experiment, self.display)

    def build(
        self,
        stages: list[Stage],
        recipe: Recipe | None = None,
        given: Mapping[str, Artifact] | None = None,
        data: tuple[str | None, Source] | None = None,
    ) -> dict[str, Artifact]:
        """The stages' results and those `given`, building what the store lacks. `data` replaces the command's own."""
        address, source = data or (self.options.data, self.source)
        options = replace(self.options, recipe=recipe or self.recipe, data=address)
        scheduler = self._scheduler(stages, options, source, given or {})
        if not scheduler.finds(stages):
            record(self._run(scheduler, stages), scheduler.builds)
        return {name: artifact for name, artifact in scheduler.artifacts.items() if name not in self.weights}

    def build_own(
        self, recipe: Recipe, shared: Mapping[str, Artifact], data: tuple[str | None, Source] | None = None
    ) -> dict[str, Artifact]:
        """The inputs of a model of the recipe's own seed, which is trained on the `shared` stages."""
        method = Studied(recipe)
        given = {name: shared[name] for name in method.shared}
        built = self.build([STAGES[name].under(recipe) for name in method.own], recipe, given, data)
        return {name: built[name] for name in method.inputs}

    def build_today(self) -> tuple[Recipe, dict[str, Artifact], dict]:
        """Today's recipe, its stages, and its scores. The store has them already if the pipeline has run."""
        recipe = todays_recipe(self.recipe, self.model)
        built = self.build(stages_for("metrics", recipe), recipe)
        return recipe, built, read_scores(self.lease.store.fetch(built["metrics"]))

    def whole_model(self, studied: Recipe) -> Recipe:
        """A recipe that the study chose, with the model's other methods and its default one."""
        return with_settings(studied, {"methods": self.model.methods, "generate.method": self.model.generate.method})

    def kept_methods(self) -> str:
        methods = ", ".join(self.model.trained)
        return f"The registered model holds {methods}, and its default method stays {self.model.generate.method}."

    def register(self, recipe: Recipe) -> dict:
        """Build every stage of a recipe, register its model, and return its `metrics.json`.

        The model and its report go to `--out` with `--apply`, and otherwise to `best/` in the study's folder.
        """
        out = self.options.out if self.apply else open_storage(f"{self.options.out.uri}/{self.folder}/best")
        stages = stages_for("all", recipe)
        scheduler = self._scheduler(stages, replace(self.options, recipe=recipe, out=out), self.source, {})
        publish(scheduler.options, self._run(scheduler, stages), scheduler.builds)
        return json.loads((scheduler.store.fetch(scheduler.artifacts["report"]) / "metrics.json").read_text())

    def run(self, trials: Sequence[Trial], shown: Sequence[str] | None) -> list[Result]:
        """Each trial's result, in order. TensorBoard gets the `shown` scores; None keeps them off the dashboards."""
        results = {r.trial.key: r for r in self.search(Search.of(trials), shown)}
        # Trials end in any order, and the tables must not.
        for trial in trials:
            if trial.key in self.results:
                self.results[trial.key] = self.results.pop(trial.key)
        return [results.get(trial.key) or Result(trial, "failed", error="Tune could not start it") for trial in trials]

    def search(self, search: Search, shown: Sequence[str] | None) -> list[Result]:
        """Run what the store does not have yet. A failed trial is not stored, so the next command tries it again."""
        make = search.trial_for
        redo = self.options.redo
        seconds = self.options.cluster.checkpoint_seconds
        retrain_before = self.started if self.trains in redo else ""
        search = replace(
            search,
            trial_for=lambda point: replace(make(point), retrain_before=retrain_before, checkpoint_seconds=seconds),
        )
        known = [search.trial_for(point) for point in search.points]
        if redo & {"trials", self.trains}:
            for trial in known:
                is_redone = job_id() and any(rung.attempt.begun >= self.started for _, rung in trial.stored())
                if not is_redone:
                    trial.forget()
        results = {result.trial.key: result for result in map(Result.read, known) if result}
        total = search.count or len(known)
        before = len(results)
        started = time.monotonic()
        log.info("%s: %d trial(s), %d already done", self.study, total, before)
        warn_of_changed_code(list(results.values()))

        def show(result: Result) -> None:
            if shown is not None:
                self.results[result.trial.key] = result
                self.mlflow.add(result)
                write_tensorboard(result, self.options.out, f"{self.folder}/tensorboard", shown)

        def ended(result: Result) -> None:
            if result.trial.key not in results:
                results[result.trial.key] = result
                trained = self.trains and self.trains not in result.trial.job.inputs
                if trained and result.trial.rungs in result.history:
                    self.redone.add(_build_id(EVERY_STAGE[self.trains], result.trial.job.config, self.source))
                log.info("%s: %d/%d %s (%s)", self.study, len(results), total, result.state, result.label)
                if result.error:
                    log.warning("%s: %s", self.study, result.error)
                show(result)

        def tick() -> None:
            if self.display.console.is_terminal:
                self.display.update(self.study, Progress(len(results), total, before, time.monotonic() - started))

        for result in results.values():
            show(result)
        if before < total:
            from sweeps.execution.tuning import run_on_tune

            if not search.suggest:  # Optuna and ASHA must be told of the finished trials, which then do no work.
                missing = [point for point, t in zip(search.points, known, strict=True) if t.key not in results]
                search = replace(search, points=missing)
            run_on_tune(self.lease, self.trials, self.gpus, search, ended, tick)
            self.display.remove(self.study)
        error = next((result.error for result in results.values() if result.error), None)
        require(finished(list(results.values())), f"no trial of {self.study} finished; the first failure: {error}")
        return list(results.values())
