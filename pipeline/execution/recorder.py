"""What the first worker writes while a stage trains: curves, pictures, checkpoints and, at the end, the outputs."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from hae.training.restarts import Restart
from hae.training.stage import Training
from hae.training.trainer import Trainer
from pipeline.execution.job import StoreJob
from pipeline.graph import EVERY_STAGE
from pipeline.store.artifacts import Artifact, Attempt
from pipeline.store.background import CheckpointUploader, StatusWriter, StopPoll
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.record import Progress, Record, SystemMeter

RECORD_SECONDS = 10.0
CURVE_POINTS, LONGEST_WINDOW, PICTURES = 100, 200, 10

# Entered while the training thread waits for the store.
Transferring = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Assignment:
    """One attempt at a training stage, and the checkpoint that it goes on from."""

    job: StoreJob
    attempt: Attempt
    facts: dict[str, Any]
    checkpoint: Checkpoint | None = None
    checkpoint_seconds: float = 60.0

    def after(self, restart: Restart) -> "Assignment":
        """The attempt as a restart asks for it. The stage's result will say what happened."""
        warnings = [*self.facts.get("warnings", ()), str(restart)]
        return replace(self, job=replace(self.job, **restart.changes), facts=self.facts | {"warnings": warnings})


class Timing(NamedTuple):
    step: int
    seconds: float
    exchange_seconds: float


def curve_window(steps: int) -> int:
    """The steps that one point of a curve averages."""
    return min(max(steps // CURVE_POINTS, 1), LONGEST_WINDOW)


class Recorder(ExitStack):
    """All traffic with the store. Only `outputs` and closing wait for the store."""

    def __init__(self, assignment: Assignment, training: Training, trainer: Trainer, record: Record) -> None:
        super().__init__()
        self.store = assignment.job.store
        self.attempt = assignment.attempt
        self.facts = assignment.facts
        self.training = training
        self.trainer = trainer
        self.record = record
        self.steps = training.loop.config.steps
        self.meter = SystemMeter()
        self.record_due = time.monotonic() + RECORD_SECONDS
        self.paced_from: Timing | None = None
        self.pace: dict[str, float] = {}

        source = assignment.facts.get("source", "")
        self.status = self.enter_context(StatusWriter(self.store, self.attempt))
        self.stop = self.enter_context(StopPoll(self.store, self.attempt))
        self.checkpoints = self.enter_context(
            CheckpointUploader(self.store, self.attempt, source, self.steps, assignment.checkpoint_seconds)
        )

    @torch.no_grad()
    def add_picture(self) -> None:
        self.record.add_picture(self.status, self.attempt, self.training.state.step, self.training.picture())

    def _measure_pace(self, now: Timing) -> None:
        """Since the first step or the last capture, which leaves out the start and the compiling."""
        if self.paced_from is None or self.paced_from.step <= self.trainer.accelerator.last_change:
            self.paced_from = now
            return
        seconds = now.seconds - self.paced_from.seconds
        self.pace = {
            "step_seconds": seconds / (now.step - self.paced_from.step),
            "exchange_share": (now.exchange_seconds - self.paced_from.exchange_seconds) / seconds,
        }

    def _figures(self) -> dict[str, float]:
        """The main loss and the last measurement, for a progress line."""
        labels = {}
        main_loss = EVERY_STAGE[self.attempt.stage].main_loss
        if main_loss:
            labels[main_loss] = f"{main_loss} loss"
        if self.training.measure:
            labels[self.training.measure.name] = self.training.measure.name
        values = {label: self.record.latest(name) for name, label in labels.items()}
        return {label: value for label, value in values.items() if value is not None}

    def note_losses(self, totals: Mapping[str, tuple[float, int]]) -> None:
        """`totals` are those of `Trainer.synchronise`."""
        self.record.add(totals)
        now = Timing(self.training.state.step, time.monotonic(), self.trainer.group.exchange.seconds())
        self._measure_pace(now)
        assert self.paced_from is not None
        progress = Progress(
            done=now.step,
            total=self.training.loop.config.last_step,
            began=self.paced_from.step,
            seconds=now.seconds - self.paced_from.seconds,
            exchange_share=self.pace.get("exchange_share", 0.0),
            figures=self._figures(),
            notes=self.training.notes,
        )
        self.status.progress(progress)

    def note_step(self, scores: Mapping[str, float], is_last: bool) -> None:
        """`scores` are logged at this very step."""
        step = self.training.state.step
        self.record.add({name: (score, 1) for name, score in scores.items()})
        if scores or step % curve_window(self.steps) == 0 or is_last:
            self.record.close_window(step)
            self.record.system.append(self.meter.read(step))
        if step % max(self.steps // PICTURES, 3) == 0 or is_last:
            self.add_picture()
        if time.monotonic() >= self.record_due:
            self.record_due = time.monotonic() + RECORD_SECONDS
            self.record.write(self.status, self.attempt)

    def checkpoint(self) -> None:
        state = self.training.state
        facts = self.facts | {"stage": self.attempt.stage}
        self.checkpoints.save(state.step, lambda file: state.save(file, asdict(self.record), facts))
        self.record.write(self.status, self.attempt)

    @torch.no_grad()
    def outputs(self, facts: dict[str, Any], out: Path, transferring: Transferring) -> Artifact:
        out.mkdir()
        self.training.export(out)
        self.training.picture().save(out / "picture.png")
        (out / "curves.json").write_text(json.dumps(self.record.curves))
        self.record.write(self.status, self.attempt)
        warnings = [*facts.get("warnings", ()), *self.training.warnings(self.record.curves)]
        facts = facts | self.pace | {"warnings": warnings}
        with transferring():
            return self.store.stage_outputs(self.attempt, out, facts)
