"""Build the stages that the store lacks, side by side where they do not depend on each other."""

import json
import logging
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.cli.progress import Display, duration
from pipeline.cluster.lease import Interrupted, Lease
from pipeline.cluster.requeue import job_id
from pipeline.cluster.resources import idle_gpu_warning, live_nodes
from pipeline.cluster.session import Cluster
from pipeline.execution.job import Source, StoreJob
from pipeline.execution.plan import Plan, warn_if_outdated
from pipeline.execution.recorder import Assignment
from pipeline.execution.remeasuring import MEASUREMENT, measuring_stage
from pipeline.graph import with_skipped
from pipeline.store.artifacts import Artifact, Attempt
from pipeline.store.backends import StorageError
from pipeline.store.background import in_thread, stop_request
from pipeline.store.checkpoints import prune
from pipeline.store.record import Progress

# How long a stage trains before its pace is judged.
SETTLED_SECONDS = 20
# How long a stop waits for the store to say which step is saved.
LOOKUP_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Build:
    """A stage's place in this run. It has an artifact once it is done or found in the store."""

    attempt: Attempt
    facts: dict
    artifact: Artifact | None = None


class Scheduler:
    """`builds` may be read from other threads while it runs."""

    def __init__(
        self,
        options: Options,
        lease: Lease,
        source: Source,
        given: Mapping[str, Artifact],
        measures_stored: bool = False,
    ) -> None:
        """`given` holds the pretrained weights, and the results of any stages that `run` will not be asked for.

        With `measures_stored`, a stored stage gets the measurement that the user has turned on since.
        """
        self.measures_stored = measures_stored
        self.options = options
        self.lease = lease
        self.store = lease.store
        self.source = source
        self.artifacts = with_skipped(options.recipe, given)
        self.builds: dict[str, Build] = {}
        self._warned: set[str] = set()
        self._plans: dict[str, Plan] = {}

    def finds(self, stages: list[Stage]) -> bool:
        """Whether the store has them all. If so, `artifacts` has them now."""
        found = dict(self.artifacts)
        for stage in stages:
            plan = self._plan(stage, found)
            if plan.redo or not (artifact := self.store.find(stage.name, plan.key)):
                return False
            found[stage.name] = artifact
        for stage in stages:
            warn_if_outdated(found[stage.name])
        self.artifacts = found
        return True

    def run(self, stages: list[Stage], display: Display) -> None:
        """Ray is started only when a stage must be built."""
        waiting = list(stages)
        trainers = {stage.name for stage in stages if stage.train}
        running: dict[Future[Artifact | None], str] = {}
        failure: BaseException | None = None
        is_first_build = True
        while (waiting and not failure) or running:
            for stage in [] if failure else list(waiting):
                # Training takes the whole cluster, and would give up waiting for another stage's share.
                crowded = running and (stage.train or any(name in trainers for name in running.values()))
                if crowded or not all(need in self.artifacts for need in stage.needs):
                    continue
                waiting.remove(stage)
                plan = self._plan(stage, self.artifacts)
                stored = plan.reusable()
                if stored:
                    log.info("%s: already done", stage.name)
                    self._finish(stored)
                    measuring = measuring_stage(plan, stored, self.options) if self.measures_stored else None
                    if measuring:  # It goes first, as a later stage may train for days.
                        waiting.insert(0, measuring)
                        break
                    continue
                if is_first_build:
                    is_first_build = False
                    self._warn_of_idle_gpus([stage, *waiting])
                self._plans[stage.name] = plan
                running[in_thread(partial(self._build, plan, self.lease.cluster()))] = stage.name
            for future in wait(running, 0.5, FIRST_COMPLETED).done:
                display.remove(running.pop(future))
                # A stage that runs beside a failed one is left to finish: its work is kept.
                failure = failure or future.exception()
            if self.lease.stopping.is_set():
                self._stop(running)
            for name in running.values():
                self._show(name, display)
        if failure:
            raise failure

    def _warn_of_idle_gpus(self, stages: list[Stage]) -> None:
        if self.lease.cluster().gpu and not self.options.cluster.workers:
            loops = {stage.name: stage.loop(self.options.recipe) for stage in stages if stage.train}
            warning = idle_gpu_warning(loops, sum(node.gpus for node in live_nodes()))
            if warning:
                log.warning("%s", warning, extra={"once": True})

    def _plan(self, stage: Stage, known: Mapping[str, Artifact]) -> Plan:
        recipe = self.options.recipe
        inputs = {name: known[name] for name in stage.inputs(recipe)}
        plan = Plan(stage, recipe, self.store, self.source, inputs, stage.name in self.options.redo)
        if plan.redo and job_id():
            newest = self.store.find(stage.name, plan.key)
            if newest and newest.facts.get("job") == job_id():
                log.info("%s: --redo was done before the job %s restarted", stage.name, job_id(), extra={"once": True})
                return replace(plan, redo=False)
        return plan

    def _finish(self, artifact: Artifact) -> None:
        for warning in artifact.facts.get("warnings", ()):
            log.warning("%s: %s", artifact.attempt.stage, warning)
        if MEASUREMENT in artifact.files:
            figures = json.loads((self.store.fetch(artifact) / MEASUREMENT).read_text())
            shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            log.info("%s: %s", artifact.attempt.stage, shown or "there are no held-out images to measure it on")
        self.builds[artifact.attempt.stage] = Build(artifact.attempt, artifact.facts, artifact)
        self.artifacts[artifact.attempt.stage] = artifact

    def _show(self, name: str, display: Display) -> None:
        with suppress(StorageError):  # The stage waits out an outage, or reports it.
            if (build := self.builds.get(name)) and (progress := Progress.read(self.store, build.attempt)):
                for note in progress.notes:
                    log.info("%s: %s", name, note, extra={"once": True})
                display.update(name, progress)
                if progress.exchange_share > 0.5 and progress.seconds > SETTLED_SECONDS and name not in self._warned:
                    self._warned.add(name)
                    log.warning(
                        "%s: %.0f%% of a step goes on exchanging gradients or waiting for a slower worker, so fewer "
                        "workers may be faster: use the GPUs of one node, a faster network, or a larger --%s.batch",
                        *(name, 100 * progress.exchange_share, name),
                    )

    def _stop(self, running: dict[Future[Artifact | None], str]) -> None:
        log.info("stopping: waiting up to %g s for a checkpoint", self.options.cluster.grace_seconds)
        for name in running.values():
            if build := self.builds.get(name):
                # Not on this thread, where an outage would outlast the grace.
                in_thread(partial(self.store.storage.write, stop_request(build.attempt), b""))
        wait(running, self.options.cluster.grace_seconds)
        redone = [] if job_id() else sorted(self.options.redo & self.artifacts.keys())
        lookup = in_thread(partial(self._saved_step, list(running.values())))
        saved = None
        with suppress(TimeoutError, StorageError):
            saved = lookup.result(LOOKUP_SECONDS)
        raise Interrupted(self.lease.signal, redone, saved)

    def _saved_step(self, names: list[str]) -> tuple[str, int] | None:
        """Of the stages that were stopped, the one that trains, with the step of its last checkpoint."""
        for name in names:
            if name in self.builds and name not in self.artifacts:
                checkpoints = self._plans[name].checkpoints(self.builds[name].attempt.number)
                if checkpoints:
                    return name, checkpoints[0].step
        return None

    def _build(self, plan: Plan, cluster: Cluster) -> Artifact | None:
        from pipeline.cluster.tasks import run_task
        from pipeline.cluster.train import run_training

        stage = plan.stage
        started = time.monotonic()
        facts = plan.facts() | {"device": cluster.device}
        if job_id():
            facts["job"] = job_id()
        number = self.store.next_number(stage.name, plan.key)
        source = None if stage.needs else plan.source
        job = StoreJob(
            stage.config_from(plan.recipe),
            plan.inputs,
            self.store,
            source,
            device=cluster.device,
            precision=cluster.precision,
            compiles=self.options.cluster.compile,
        )
        log.info("%s: building (%s)", stage.name, plan.reason())

        def begin() -> Attempt:
            self.builds[stage.name] = Build(Attempt.begin(stage.name, plan.key, number), facts)
            return self.builds[stage.name].attempt

        def assign() -> Assignment:
            checkpoint = plan.checkpoint(number)
            if checkpoint:
                log.info("%s: resumed from step %d", stage.name, checkpoint.step)
            is_first_attempt = stage.name not in self.builds
            unused = is_first_attempt and plan.unused_work(checkpoint.step if checkpoint else 0)
            if unused:
                log.warning("%s: %s", stage.name, unused)
            return Assignment(job, begin(), facts, checkpoint, cluster.config.checkpoint_seconds)

        if stage.train:
            placed = replace(cluster, config=self.options.cluster)
            made = run_training(placed, stage.name, stage.loop(plan.recipe).most_workers, assign)
        else:
            made = run_task(cluster, stage, job, begin(), facts)
        if made is None:
            return None
        seconds = time.monotonic() - started
        artifact = self.store.commit(replace(made, facts=made.facts | {"seconds": round(seconds, 1)}))
        # The last checkpoint stays, for a longer run to go on from.
        prune(self.store, f"{stage.name}/{plan.key}/", keep=1)
        for note in artifact.facts.get("notes", ()):
            log.info("%s: %s", stage.name, note, extra={"once": True})
        log.info("%s: done in %s", stage.name, duration(seconds))
        self._finish(artifact)
        return artifact
