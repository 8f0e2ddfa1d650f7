"""Drive one training stage on one worker: resume, log, checkpoint, and stop when asked. It needs no Ray."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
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
from pipeline.store.background import CheckpointUploader, StatusWriter, StopPoll
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.record import Record, SystemMeter

TICK_SECONDS = 1.0
RECORD_SECONDS = 10.0
CURVE_POINTS, LONGEST_WINDOW, PICTURES = 100, 200, 10

# Entered while the training thread waits for the store.
Transferring = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Assignment:
    job: Job
    attempt: Attempt
    facts: dict[str, Any]
    checkpoint: Checkpoint | None = None
    checkpoint_seconds: float = 60.0


class Timer:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.last = seconds, time.monotonic()

    def due(self) -> bool:
        if due := time.monotonic() - self.last >= self.seconds:
            self.last = time.monotonic()
        return due


class Recorder(ExitStack):
    """The first worker's extra duty: all traffic with the store. Only `outputs` and closing wait for the store."""

    def __init__(
        self, assignment: Assignment, training: Training, record: Record, steps: int, scratch: Path, group: ProcessGroup
    ) -> None:
        super().__init__()
        self.group = group
        self.store = assignment.job.store
        self.attempt = assignment.attempt
        self.training = training
        self.record = record
        self.steps = steps
        self.scratch = scratch
        self.meter = SystemMeter()
        self.recording = Timer(RECORD_SECONDS)
        self.window = min(max(steps // CURVE_POINTS, 1), LONGEST_WINDOW)
        # The step, the time and the seconds of gradient exchange, when this attempt's first step ended.
        self.first: tuple[int, float, float] | None = None
        self.pace: dict[str, float] = {}

        source = assignment.facts.get("source", "")
        self.status = self.enter_context(StatusWriter(self.store, self.attempt, steps, training.state.step))
        self.stop = self.enter_context(StopPoll(self.store, self.attempt))
        self.checkpoints = self.enter_context(
            CheckpointUploader(self.store, self.attempt, source, assignment.checkpoint_seconds)
        )

    @torch.no_grad()
    def add_picture(self) -> None:
        self.record.add_picture(self.status, self.attempt, self.training.state.step, self.training.picture())

    def note(self, losses: dict[str, float]) -> None:
        step = self.training.state.step
        now = time.monotonic()
        exchanged = self.group.exchange.seconds()
        if self.first is None:
            self.first = (step, now, exchanged)
        first_step, first_time, first_exchanged = self.first
        if step > first_step:
            self.pace = {
                "step_seconds": (now - first_time) / (step - first_step),
                "exchange_share": (exchanged - first_exchanged) / (now - first_time),
            }
        self.status.progress(step, self.pace.get("exchange_share", 0.0))

        scores = self.training.scores()
        self.record.add(losses | scores)
        if scores or step % self.window == 0 or step == self.steps:
            self.record.close_window(step)
            self.record.system.append(self.meter.read(step))
        if step % max(self.steps // PICTURES, 3) == 0 or step == self.steps:
            self.add_picture()
        if self.recording.due():
            self.record.write(self.status, self.attempt)

    def checkpoint(self) -> None:
        state = self.training.state
        self.checkpoints.save(state.step, lambda file: state.save(file, asdict(self.record)))
        self.record.write(self.status, self.attempt)

    @torch.no_grad()
    def outputs(self, facts: dict[str, Any], transferring: Transferring) -> Artifact:
        """The facts gain the pace since the end of this attempt's first step, which leaves out its start."""
        out = self.scratch / "out"
        out.mkdir()
        self.training.export(out)
        self.training.picture().save(out / "picture.png")
        (out / "curves.json").write_text(json.dumps(self.record.curves))
        self.record.write(self.status, self.attempt)
        facts = facts | self.pace | {"warnings": self.training.warnings(self.record.curves)}
        with transferring():
            return self.store.stage_outputs(self.attempt, out, facts)


def _resume(assignment: Assignment, training: Training, scratch: Path, transferring: Transferring) -> Record:
    if (checkpoint := assignment.checkpoint) is None:
        return Record()
    store, file = assignment.job.store, scratch / "resumed.safetensors"
    try:
        with transferring():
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
    transferring: Transferring = nullcontext,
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

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as traffic:
        record = _resume(assignment, training, Path(scratch), transferring)
        group.agree_(state.networks)
        recorder = None
        if group.rank == 0:
            recorder = traffic.enter_context(Recorder(assignment, training, record, steps, Path(scratch), group))
            if not record.pictures:  # MLflow's viewer opens at step 0.
                recorder.add_picture()
        ticking = Timer(TICK_SECONDS)
        try:
            for losses in _stepping(training, compute):
                tick = save = stop = False
                if recorder:
                    recorder.note(losses)
                    tick = ticking.due()
                    save = recorder.checkpoints.due()
                tick, save = on_any_worker(tick, save)
                if tick:
                    (stop,) = on_any_worker(must_stop() or (recorder is not None and recorder.stop.requested))
                if save or stop or state.step == steps:
                    state.require_finite()
                    if recorder:
                        recorder.checkpoint()
                if stop and state.step < steps:
                    break
                after_step(training)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{stage.name} diverged after step {state.step} ({error}): lower --{stage.name}.lr or the loss weights"
            ) from None

        outputs = None
        if recorder and state.step >= steps:
            facts = assignment.facts | {"bfloat16": compute.bfloat16, "notes": list(training.notes)}
            outputs = recorder.outputs(facts, transferring)
        with transferring():
            traffic.close()
        return outputs
