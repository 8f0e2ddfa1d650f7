"""A study's trials in MLflow, in TensorBoard and in Parquet, all brought up to date from their results."""

import io
import logging
import re
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import mlflow
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from mlflow.entities import Metric, Param
from PIL import Image

from hae.errors import one_line
from pipeline.execution.code import code_version
from pipeline.store.backends import Storage
from pipeline.tracking.runs import DESCRIPTION, PARENT, milliseconds
from pipeline.tracking.server import MLFLOW_FAILURES, run_page
from sweeps.execution.trials import Params, Result
from sweeps.results.findings import Findings

CHOSEN = "hae.chosen"
STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
LONGEST_TAG = 5000
MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>&]")

log = logging.getLogger(__name__)


class MlflowStudy:
    """One parent run for a study with given settings, whichever commands ran it, and one child for each trial.

    An outage holds up nothing: a trial that could not be recorded is tried again at the end, and by the next command.
    """

    def __init__(self, experiment: str, study: str, identity: str, settings: Params) -> None:
        self.client = mlflow.MlflowClient()
        self.experiment = experiment
        self.reachable = True
        self.tags = {"hae.study": study, "hae.code_version": code_version()}
        found = self.client.search_runs([experiment], f"tags.`hae.sweep` = '{identity}'", order_by=["start_time"])
        run = (
            found[0] if found else self.client.create_run(experiment, None, self.tags | {"hae.sweep": identity}, study)
        )
        self.parent = run.info.run_id
        self.client.update_run(self.parent, "RUNNING")
        self.client.log_batch(self.parent, params=[Param(name, str(value)) for name, value in settings.items()])
        children = self.client.search_runs([experiment], f"tags.`{PARENT}` = '{self.parent}'", max_results=50_000)
        self.children = {run.data.tags["hae.trial"]: run.info.run_id for run in children}
        self.recorded = {run.data.tags["hae.trial"]: run.data.tags.get("hae.outcome") for run in children}

    def add(self, result: Result) -> None:
        try:
            if self.reachable:
                self._add(result)
        except MLFLOW_FAILURES as error:
            self.reachable = False
            log.warning("cannot update MLflow; the sweep goes on (%s)", one_line(error)[:120])

    def _add(self, result: Result) -> None:
        key = result.trial.key
        outcome = result.artifact.attempt.folder if result.artifact else result.error or ""
        if self.recorded.get(key) == outcome:
            return
        if key not in self.children:
            tags = self.tags | {PARENT: self.parent, "hae.trial": key}
            # A trial is recorded only once it has ended, perhaps by a later command.
            ended = result.artifact.attempt.begun_at if result.artifact else datetime.now()
            started = milliseconds(ended, -result.seconds)
            self.children[key] = self.client.create_run(self.experiment, started, tags, result.label).info.run_id
        run = self.children[key]
        end = self.client.get_run(run).info.start_time + round(1000 * result.seconds)
        metrics = [Metric(name, v, end, rung) for rung, values in result.history.items() for name, v in values.items()]
        params = [Param(name, str(value)) for name, value in result.params.items()]
        self.client.log_batch(run, metrics, params)
        if result.artifact:
            self.client.log_artifact(run, str(result.picture()))
        self.client.set_terminated(run, STATUSES[result.state], end)
        self.client.set_tag(run, "hae.outcome", outcome)
        self.recorded[key] = outcome

    def _conclude(self, findings: Findings) -> None:
        """Describe the parent run, and move the tag to the trial that is chosen now."""
        for run in self.client.search_runs(
            [self.experiment], f"tags.`{PARENT}` = '{self.parent}' and tags.`{CHOSEN}` = 'true'"
        ):
            self.client.delete_tag(run.info.run_id, CHOSEN)
        links = [f"[The report]({run_page(self.experiment, self.parent, 'artifacts/report.html')}), with the samples"]
        if findings.chosen:
            chosen = self.children[findings.chosen.trial.key]
            self.client.set_tag(chosen, CHOSEN, "true")
            links.append(f"[The chosen trial]({run_page(self.experiment, chosen)})")
        lines = [*links, *(MARKDOWN_SIGNS.sub(r"\\\g<0>", line) for line in findings.summary)]
        self.client.set_tag(self.parent, DESCRIPTION, "\n".join(f"- {line}" for line in lines)[:LONGEST_TAG])

    def close(
        self,
        status: str,
        results: Sequence[Result] = (),
        files: dict[str, bytes] | None = None,
        findings: Findings | None = None,
    ) -> None:
        try:
            for result in results:
                self._add(result)
            if findings:
                self._conclude(findings)
            with tempfile.TemporaryDirectory() as scratch:
                for name, data in (files or {}).items():
                    Path(scratch, name).write_bytes(data)
                    self.client.log_artifact(self.parent, str(Path(scratch, name)))
            self.client.set_terminated(self.parent, status)
        except MLFLOW_FAILURES as error:
            log.warning(
                "MLflow's record is not complete (%s): when it is back, the same command completes it",
                one_line(error)[:120],
            )


def write_tensorboard(result: Result, out: Storage, folder: str, shown: Sequence[str]) -> None:
    """One run, with its parameters, the `shown` scores at each rung, and its sample grid."""
    from tensorboardX import SummaryWriter
    from tensorboardX.summary import hparams

    if not result.artifact:
        return
    params = {name: value for name, value in result.params.items() if value is not None}
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            # Not add_hparams, which would put the scores in a second run, away from the picture. And not the list
            # of columns that comes first: TensorBoard would take one run's, and the trials differ in theirs.
            for summary in hparams(params, {})[1:]:
                writer.file_writer.add_summary(summary)
            for rung, values in result.history.items():
                for name in values.keys() & shown:
                    writer.add_scalar(name, values[name], rung)
            writer.add_image(
                "samples", np.asarray(Image.open(result.picture())), max(result.history), dataformats="HWC"
            )
        (events,) = Path(scratch).iterdir()
        out.put(f"{folder}/{result.trial.key}/events.out.tfevents.0", events)


def trials_parquet(results: Sequence[Result]) -> bytes:
    rows = [
        r.params
        | {"state": r.state}
        | r.values
        | {"rung": max(r.history, default=0), "seconds": r.artifact and r.artifact.facts["seconds"]}
        | {"error": r.error, "trial": r.trial.key}
        for r in results
    ]
    names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    file = io.BytesIO()
    pq.write_table(pa.table({name: [row.get(name) for row in rows] for name in names}), file)
    return file.getvalue()
