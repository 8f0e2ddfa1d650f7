"""Drive one training stage on one worker: resume, log, checkpoint, and stop when asked. It needs no Ray."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from hae.compute import Compute
from hae.errors import NonFiniteError
from hae.training.distributed import ProcessGroup
from pipeline.execution.job import Job, Training
from pipeline.graph import EVERY_STAGE
from pipeline.store.artifacts import Artifact, Attempt
from pipeline.store.backends import StorageError
from pipeline.store.checkpoints import Checkpoint, note_source, save_checkpoint
from pipeline.store.record import ProgressWriter, Record, SystemMeter

TICK_SECONDS = 1.0
RECORD_SECONDS = 10.0
# At least this many seconds of training for each second that a checkpoint takes to write.
TRAINING_PER_SAVING = 10
CURVE_POINTS, LONGEST_WINDOW, PICTURES = 100, 200, 10


@dataclass(frozen=True)
class Assignment:
    job: Job
    attempt: Attempt
    facts: dict[str, Any]
    checkpoint: Checkpoint | None = None
    checkpoint_seconds: float = 60.0


def stop_request(attempt: Attempt) -> str:
    """The driver creates this name in the store to ask for a checkpoint and a stop."""
    return f"{attempt.folder}/stop"


class Timer:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.last = seconds, time.monotonic()

    def due(self) -> bool:
        if due := time.monotonic() - self.last >= self.seconds:
            self.last = time.monotonic()
        return due


class Recorder:
    """The first worker's extra duty: all that is written to the store."""

    def __init__(
        self, assignment: Assignment, training: Training, record: Record, steps: int, scratch: Path, group: ProcessGroup
    ) -> None:
        self.group = group
        self.store, self.attempt = assignment.job.store, assignment.attempt
        self.training, self.record, self.steps, self.scratch = training, record, steps, scratch
        self.progress = ProgressWriter(self.store, self.attempt, steps, training.state.step)
        self.meter, self.recording = SystemMeter(), Timer(RECORD_SECONDS)
        self.window = min(max(steps // CURVE_POINTS, 1), LONGEST_WINDOW)
        # The step, the time and the seconds of gradient exchange, when this attempt's first step ended.
        self.first: tuple[int, float, float] | None = None
        self.pace: dict[str, float] = {}
        note_source(self.store, self.attempt, assignment.facts.get("source", ""))
        if not record.pictures:  # MLflow's viewer opens at step 0.
            self._add_picture()

    @torch.no_grad()
    def _add_picture(self) -> None:
        self.record.add_picture(self.store, self.attempt, self.training.state.step, self.training.picture())

    def note(self, losses: dict[str, float]) -> None:
        step = self.training.state.step
        now, exchanged = time.monotonic(), self.group.exchange.seconds()
        self.first = began, then, before = self.first or (step, now, exchanged)
        if step > began:
            self.pace = {
                "step_seconds": (now - then) / (step - began),
                "exchange_share": (exchanged - before) / (now - then),
            }
        self.record.add(losses | (scores := self.training.scores()))
        if scores or step % self.window == 0 or step == self.steps:
            self.record.close_window(step)
            self.record.system.append(self.meter.read(step))
        if step % max(self.steps // PICTURES, 3) == 0 or step == self.steps:
            self._add_picture()
        if self.recording.due():
            self.record.write(self.store, self.attempt)

    def checkpoint(self) -> None:
        state, file = self.training.state, self.scratch / "checkpoint.safetensors"
        state.save(file, asdict(self.record))
        save_checkpoint(self.store, self.attempt, state.step, file)
        self.record.write(self.store, self.attempt)

    @torch.no_grad()
    def outputs(self, facts: dict[str, Any]) -> Artifact:
        """The facts gain the pace since the end of this attempt's first step, which leaves out its start."""
        out = self.scratch / "out"
        out.mkdir()
        self.training.export(out)
        self.training.picture().save(out / "picture.png")
        (out / "curves.json").write_text(json.dumps(self.record.curves))
        self.record.write(self.store, self.attempt)
        return self.store.stage_outputs(
            self.attempt, out, facts | self.pace | {"warnings": self.training.warnings(self.record.curves)}
        )


def _resume(assignment: Assignment, training: Training, scratch: Path) -> Record:
    if (checkpoint := assignment.checkpoint) is None:
        return Record()
    store, file = assignment.job.store, scratch / "resumed.safetensors"
    try:
        store.download(checkpoint.name, checkpoint.digest(store), file)
    except StorageError:
        if checkpoint.digest(store):
            raise
        # Not one of our final errors: the next attempt finds the newer checkpoint.
        raise FileNotFoundError(f"another job has pruned {checkpoint.name}") from None
    return Record(**training.state.restore(file))


def _stepping(training: Training, compute: Compute) -> Iterator[dict[str, float]]:
    """Pictures, exports and a trial's scores, which come between the steps, keep torch's own precision."""
    while True:
        with compute.training():
            losses = next(training.losses, None)
        if losses is None:
            return
        yield losses


def train_stage(
    assignment: Assignment,
    group: ProcessGroup,
    must_stop: Callable[[], bool] = lambda: False,
    after_step: Callable[[Training], None] = lambda _: None,
) -> Artifact | None:
    """Return the uncommitted outputs, on the first worker, unless training was stopped before its end.

    All workers call `must_stop` together, about once a second. If it is true on any, all stop.
    """
    job, stage = assignment.job, EVERY_STAGE[assignment.attempt.stage]
    assert stage.train is not None
    training, steps, compute = stage.train(job, group), stage.loop(job.recipe).steps, job.compute
    state = training.state

    def on_any_worker(*flags: bool) -> list[bool]:
        votes = torch.tensor(flags, dtype=torch.float32, device=compute.device)
        group.sum_([votes])
        return votes.bool().tolist()

    with tempfile.TemporaryDirectory() as scratch:
        record = _resume(assignment, training, Path(scratch))
        group.agree_(state.networks)
        recorder = Recorder(assignment, training, record, steps, Path(scratch), group) if group.rank == 0 else None
        ticking, saving = Timer(TICK_SECONDS), Timer(assignment.checkpoint_seconds)
        try:
            for losses in _stepping(training, compute):
                if recorder:
                    recorder.note(losses)
                tick, save = on_any_worker(bool(recorder) and ticking.due(), bool(recorder) and saving.due())
                stop = False
                if tick:
                    asked = (
                        recorder is not None and job.store.storage.read(stop_request(assignment.attempt)) is not None
                    )
                    (stop,) = on_any_worker(must_stop() or asked)
                if save or stop or state.step == steps:
                    began = time.monotonic()
                    state.require_finite()
                    if recorder:
                        recorder.checkpoint()
                    saving = Timer(max(assignment.checkpoint_seconds, TRAINING_PER_SAVING * (time.monotonic() - began)))
                if tick and recorder:
                    recorder.progress.write(state.step, recorder.pace.get("exchange_share", 0.0))
                if stop and state.step < steps:
                    return None
                after_step(training)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{stage.name} diverged after step {state.step} ({error}): lower --{stage.name}.lr or the loss weights"
            ) from None
        facts = assignment.facts | {"bfloat16": compute.bfloat16, "notes": list(training.notes)}
        return recorder.outputs(facts) if recorder else None
