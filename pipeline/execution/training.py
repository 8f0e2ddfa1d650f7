"""Drive one training stage on one worker: resume, log, checkpoint, and stop when asked. It needs no Ray."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path

from hae.errors import NonFiniteError
from hae.training.distributed import ProcessGroup
from hae.training.selection import Selection
from hae.training.stage import Training
from hae.training.trainer import Trainer
from pipeline.execution.recorder import Assignment, Recorder, Transferring, curve_window
from pipeline.graph import EVERY_STAGE
from pipeline.store.artifacts import Artifact
from pipeline.store.backends import StorageError
from pipeline.store.record import Record

# Beside a GPU, the workers meet about this often, to read the losses and to vote on a checkpoint or a stop.
MEETING_SECONDS = 0.5
# A CPU has no queue of work, so there they meet after every step.
MOST_STEPS_UNSEEN = {"cpu": 1, "cuda": 50, "mps": 50}
# Asking Ray about pre-emption is too slow to do after every step of a small network.
ASKING_SECONDS = 1.0


class Meetings:
    """The steps after which all workers wait for their devices."""

    def __init__(self, trainer: Trainer, must_stop: Callable[[], bool]) -> None:
        self.trainer = trainer
        self.must_stop = must_stop
        self.most_steps = MOST_STEPS_UNSEEN[trainer.compute.device.type]
        self.last_step = trainer.state.step
        self.next_step = self.last_step + 1
        self.last_time = time.monotonic()
        self.next_asking = self.last_time + ASKING_SECONDS

    def due(self) -> bool:
        step = self.trainer.state.step
        ends_window = step % curve_window(self.trainer.loop.config.steps) == 0
        return step >= self.next_step or ends_window or self.trainer.finished

    def _largest(self, *values: float) -> list[float]:
        return self.trainer.group.largest(list(values), self.trainer.compute.device)

    def vote(self, recorder: Recorder | None) -> tuple[bool, bool]:
        """Whether to write a checkpoint, and whether to stop. The slowest worker's pace sets the next meeting."""
        step = self.trainer.state.step
        now = time.monotonic()
        save = recorder is not None and recorder.checkpoints.due()
        stop = recorder is not None and recorder.stop.requested
        own_step_seconds = (now - self.last_time) / (step - self.last_step)
        saves, stops, asks, step_seconds = self._largest(save, stop, now >= self.next_asking, own_step_seconds)
        if asks:  # Ray answers only when every worker asks, so no worker goes by its own clock.
            self.next_asking = now + ASKING_SECONDS
            stops = max(stops, *self._largest(self.must_stop()))
        self.last_step = step
        self.last_time = now
        self.next_step = step + min(max(int(MEETING_SECONDS / step_seconds), 1), self.most_steps)
        return bool(saves), bool(stops)


def _resume(assignment: Assignment, training: Training, scratch: Path, transferring: Transferring) -> Record:
    if (checkpoint := assignment.checkpoint) is None:
        return Record()
    store = assignment.job.store
    file = scratch / "resumed.safetensors"
    try:
        with transferring():
            store.download(checkpoint.name, checkpoint.digest(store), file)
    except StorageError:
        if checkpoint.digest(store):
            raise
        # Not one of our final errors: the next attempt finds the newer checkpoint.
        raise FileNotFoundError(f"another job has pruned {checkpoint.name}") from None
    return Record(**training.state.restore(file))


def _has_ended(trainer: Trainer, selection: Selection) -> bool:
    return trainer.finished or selection.out_of_patience


def _take_step(trainer: Trainer, selection: Selection, meetings: Meetings, recorder: Recorder | None) -> bool:
    """Take a step, and log and save what is due. Return whether the workers have voted to stop."""
    # After a step that may compile, a quick worker waits here for the others, while its watchdog is still patient.
    may_compile = trainer.may_compile
    trainer.step()
    meeting = may_compile or meetings.due() or selection.due(trainer.state.step)
    if meeting:
        totals = trainer.synchronise()
        if recorder:
            recorder.note_losses(totals)
    scores = selection.after_step()
    is_last = _has_ended(trainer, selection)
    if recorder:
        recorder.note_step(scores, is_last)
    save, stop = meetings.vote(recorder) if meeting else (False, False)
    if save or stop or is_last:
        trainer.state.require_finite()
        if recorder:
            recorder.checkpoint()
    return stop


def train_stage(
    assignment: Assignment,
    group: ProcessGroup,
    must_stop: Callable[[], bool] = lambda: False,
    after_step: Callable[[Training], None] = lambda _: None,
    transferring: Transferring = nullcontext,
    heartbeat: Callable[[bool], None] = lambda _: None,
) -> Artifact | None:
    """Return the uncommitted outputs, on the first worker, unless training was stopped before its end.

    Args:
        must_stop: Asked about once a second, on all workers together. If it is true on any worker, all stop.
        heartbeat: Called after each step, with whether the next is an ordinary one, which neither compiles nor
            measures.
    """
    job = assignment.job
    stage = EVERY_STAGE[assignment.attempt.stage]
    assert stage.train is not None
    training = stage.train(job)

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as traffic:
        record = _resume(assignment, training, Path(scratch), transferring)
        group.agree_(training.state.networks)
        trainer = Trainer(training.loop, job.config.seed, job.compute, group)
        selection = Selection(training.measure, training.state, group, trainer.compute.device)
        meetings = Meetings(trainer, must_stop)
        recorder = None
        if group.rank == 0:
            recorder = traffic.enter_context(Recorder(assignment, training, trainer, record))
            if not record.pictures:  # MLflow's viewer opens at step 0.
                recorder.add_picture()
        try:
            while not _has_ended(trainer, selection):
                stop = _take_step(trainer, selection, meetings, recorder)
                ended = _has_ended(trainer, selection)
                if stop and not ended:
                    break
                heartbeat(not (ended or trainer.may_compile or selection.due(trainer.state.step + 1)))
                after_step(training)
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{stage.name} diverged by step {trainer.state.step} ({error}): "
                f"lower --{stage.name}.lr or the loss weights"
            ) from None

        outputs = None
        if recorder and _has_ended(trainer, selection):
            notes = list(training.notes)
            config = training.loop.config
            if trainer.state.step == config.last_step < config.steps:
                notes.append(f"it was accepted at step {config.last_step} of {config.steps}")
            notes += selection.go_back_to_best()
            facts = assignment.facts | {"bfloat16": trainer.compute.bfloat16, "notes": notes}
            outputs = recorder.outputs(facts, Path(scratch, "out"), transferring)
        with transferring():
            traffic.close()
        return outputs
