"""A parent run for each command and a child for each stage, kept up to date from the store.

A child's tags say how far it has been filled in, so that any later run can complete it.
"""

import io
import json
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, Run
from PIL import Image

from hae.configs import flatten
from hae.errors import one_line
from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.cli.progress import Display
from pipeline.cluster.lease import Interrupted
from pipeline.execution.code import code_version
from pipeline.execution.remeasuring import MEASUREMENT
from pipeline.execution.scheduler import Build, Scheduler
from pipeline.graph import EVERY_STAGE
from pipeline.store.artifacts import Store
from pipeline.store.record import Record
from pipeline.tracking.server import MLFLOW_FAILURES, run_page, usable, viewer

SYNC_SECONDS = 5.0
PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"

log = logging.getLogger(__name__)


def numbers_in(values: Mapping[str, Any]) -> dict[str, float]:
    """Every number of a nested result, under a name such as `unseen/copy/fd_dinov2`."""
    found = {name: value for name, value in flatten(values).items() if isinstance(value, int | float)}
    return {name.replace("scores.", "").replace("conditions.", "").replace(".", "/"): v for name, v in found.items()}


def milliseconds(moment: datetime, seconds_later: float = 0) -> int:
    """A time as MLflow stores it."""
    return round(1000 * (moment.timestamp() + seconds_later))


def run_tracked(scheduler: Scheduler, stages: list[Stage], experiment: str, display: Display) -> "Tracker":
    with usable():
        tracker = Tracker(
            experiment, scheduler.options, scheduler.store, scheduler.lease.store_id, scheduler.source.digest
        )
    log.info("MLflow    %s", viewer(experiment, tracker.parent))
    with tracker.following(scheduler.builds):
        scheduler.run(stages, display)
    return tracker


class Tracker:
    def __init__(self, experiment: str, options: Options, store: Store, store_id: str, data_digest: str) -> None:
        self.client = mlflow.MlflowClient()
        self.experiment = experiment
        self.store = store
        self.store_id = store_id
        self.data = options.data
        self.tags = {"hae.code_version": code_version(), "hae.data_digest": data_digest}
        tags = self.tags | {"hae.store": store.storage.uri, "hae.out": options.out.uri}
        self.parent = self.client.create_run(
            experiment, tags=tags, run_name=f"{options.command} {options.preset}"
        ).info.run_id
        place = {"preset": options.preset, "data": options.data or "glyphs", "cluster": asdict(options.cluster)}
        self._log_params(self.parent, flatten(asdict(options.recipe) | place))
        self._children: dict[str, str] = {}
        self._complete: set[str] = set()
        self._links: dict[str, str] = {}

    @contextmanager
    def following(self, builds: Mapping[str, Build]) -> Iterator[None]:
        """Mirror the builds from a side thread while the block runs. An outage holds up nothing."""
        ended = threading.Event()

        def follow() -> None:
            warned = False
            while not ended.wait(SYNC_SECONDS):
                try:
                    self.sync(builds)
                    warned = False
                except MLFLOW_FAILURES as error:
                    if not warned:
                        log.warning("cannot update MLflow; the run goes on (%s)", one_line(error)[:120])
                    warned = True

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        except BaseException as error:
            ended.set()
            thread.join(SYNC_SECONDS)
            self._abandon("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
            raise
        ended.set()
        thread.join()

    def _abandon(self, status: str) -> None:
        try:
            for run in [*(run for stage, run in self._children.items() if stage not in self._complete), self.parent]:
                self.client.set_terminated(run, status)
        except MLFLOW_FAILURES:
            log.warning("cannot mark the run as ended in MLflow")

    def sync(self, builds: Mapping[str, Build]) -> None:
        for stage, build in dict(builds).items():
            if stage not in self._complete:
                self._sync_stage(stage, build)

    def _sync_stage(self, stage: str, build: Build) -> None:
        run = self._run_of(stage, build)
        run_id = run.info.run_id
        tags = run.data.tags
        if stage in EVERY_STAGE and EVERY_STAGE[stage].train and stage not in self._links:
            self._link_to_training(stage, run_id)
        if "hae.artifact" not in tags:
            if stage not in self._children:  # An interrupted or unrecorded build: this run finishes it.
                if tags[PARENT] != self.parent and self.client.get_run(tags[PARENT]).info.status == "RUNNING":
                    self.client.set_terminated(tags[PARENT], "KILLED")  # If it is alive, it corrects this as it ends.
                self.client.set_tag(run_id, PARENT, self.parent)
                self.client.update_run(run_id, "RUNNING")
                self._log_params(run_id, build.facts["settings"])
                self._children[stage] = run_id
            self._log_record(run_id, Record.read(self.store, build.attempt), int(tags.get("hae.logged_step", -1)))
            if build.artifact is None:
                return
            results = {"seconds": build.facts["seconds"]}
            file = EVERY_STAGE[stage].results if stage in EVERY_STAGE else MEASUREMENT
            if file and file in build.artifact.files:
                results |= numbers_in(json.loads((self.store.fetch(build.artifact) / file).read_text()))
            self.log_numbers(run_id, results)
            ended = milliseconds(build.attempt.begun_at, build.facts["seconds"])
            self.client.set_terminated(run_id, end_time=ended)
            self.client.set_tag(run_id, "hae.artifact", f"{self.store.storage.uri}/{build.attempt.folder}/out")
        elif stage not in self._children:
            pointer = self.tags | {PARENT: self.parent, "hae.stage": stage, "hae.made_by": run_id}
            pointer[DESCRIPTION] = f"Made by [run {run_id}]({run_page(self.experiment, run_id)})."
            skipped = self.client.create_run(self.experiment, tags=pointer, run_name=f"{stage} (skipped)")
            self.client.set_terminated(skipped.info.run_id)
        if build.artifact:
            self._complete.add(stage)

    def _link_to_training(self, stage: str, run_id: str) -> None:
        """Point to a stage's curves and samples, from its own run's description and from the parent's."""
        curves = run_page(self.experiment, run_id, "model-metrics")
        samples = run_page(self.experiment, run_id, "artifacts/images")
        links = f"[curves]({curves}) and [samples]({samples})"
        self.client.set_tag(run_id, DESCRIPTION, f"Its {links}.")
        self.describe(stage, f"{stage}: {links}")

    def describe(self, topic: str, line: str) -> None:
        """Set one line of the parent run's description, in Markdown."""
        links = self._links | {topic: line}
        self.client.set_tag(self.parent, DESCRIPTION, "\n".join(f"- {each}" for each in links.values()))
        self._links = links

    def _run_of(self, stage: str, build: Build) -> Run:
        """The one run that records this build, whichever command began it."""
        if stage in self._children:
            return self.client.get_run(self._children[stage])
        identity = f"{self.store_id}/{stage}/{build.attempt.key}/{build.attempt.number}"
        if found := self.client.search_runs(
            [self.experiment], f"tags.`hae.build` = '{identity}'", order_by=["start_time"]
        ):
            return found[0]
        tags = self.tags | {
            PARENT: self.parent,
            "hae.stage": stage,
            "hae.build": identity,
            "hae.code_version": build.facts["source"],
        }
        return self.client.create_run(self.experiment, milliseconds(build.attempt.begun_at), tags, stage)

    def _log_params(self, run_id: str, values: Mapping[str, Any]) -> None:
        self.client.log_batch(run_id, params=[Param(name, str(value)) for name, value in values.items()])

    def log_numbers(self, run_id: str, values: Mapping[str, float]) -> None:
        self._log_rows(run_id, "", [{"step": 0, **values}])

    def _log_rows(self, run_id: str, prefix: str, rows: list[dict[str, float]]) -> None:
        now = time.time()
        points = [
            Metric(prefix + name, value, int(1000 * row.get("time", now)), int(row["step"]))
            for row in rows
            for name, value in row.items()
            if name not in ("step", "time")
        ]
        if points:
            self.client.log_batch(run_id, metrics=points)

    def _log_record(self, run_id: str, record: Record, logged: int) -> None:
        for prefix, rows in (("", record.curves), ("system/", record.system)):
            self._log_rows(run_id, prefix, [row for row in rows if row["step"] > logged])
        for step, name in record.pictures:
            if step > logged and (png := self.store.storage.read(name)):
                self.client.log_image(run_id, Image.open(io.BytesIO(png)), key="samples", step=step, synchronous=True)
        steps = [int(row["step"]) for row in record.system] + [step for step, _ in record.pictures]
        if max(steps, default=-1) > logged:
            self.client.set_tag(run_id, "hae.logged_step", max(steps))
