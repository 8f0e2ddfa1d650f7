"""Measure a stage that was trained with its measurement off. It takes no step, and changes no result."""

import json
import logging
import tempfile
from functools import partial
from pathlib import Path

import torch

from hae.recipes.presets import PRESETS
from hae.training.selection import SelectingLoopConfig
from hae.training.stage import Stage
from pipeline.cli.options import Options
from pipeline.execution.job import StoreJob
from pipeline.execution.plan import Plan
from pipeline.graph import EVERY_STAGE
from pipeline.store.artifacts import Artifact
from pipeline.store.checkpoints import Checkpoint

MEASUREMENT = "measurement.json"

log = logging.getLogger(__name__)


def _is_asked_for(stage: Stage, options: Options) -> bool:
    """A preset's own interval is no request: it would start Ray for every stored run."""
    loop = stage.loop(options.recipe)
    usual = stage.loop(PRESETS[options.preset])
    if not (isinstance(loop, SelectingLoopConfig) and isinstance(usual, SelectingLoopConfig) and loop.log_every):
        return False
    return options.command == stage.name or loop.log_every != usual.log_every


@torch.no_grad()
def _measure(name: str, checkpoint: Checkpoint, job: StoreJob) -> dict[str, float]:
    train = EVERY_STAGE[name].train
    assert train is not None
    training = train(job)
    if training.measure is None:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "checkpoint.safetensors")
        job.store.download(checkpoint.name, checkpoint.digest(job.store), file)
        training.state.restore(file)
    return {training.measure.name: training.measure.value()}


def _run(name: str, checkpoint: Checkpoint, job: StoreJob, out: Path) -> None:
    (out / MEASUREMENT).write_text(json.dumps(job.on_worker(partial(_measure, name, checkpoint))))


def measuring_stage(plan: Plan, stored: Artifact, options: Options) -> Stage | None:
    """A further stage that measures a stored one's last checkpoint, if the user asks for a figure that it lacks."""
    stage = plan.stage
    if not stage.train or not _is_asked_for(stage, options):
        return None
    loop = stage.loop(plan.recipe)
    assert isinstance(loop, SelectingLoopConfig)
    curves = json.loads(plan.store.storage.read(stored.name_of("curves.json")) or b"[]")
    if not curves or any(loop.measured in row for row in curves):
        return None
    checkpoint = plan.checkpoint(stored.attempt.number)
    if checkpoint is None or checkpoint.step != loop.last_step:
        log.warning("%s: its %s cannot be measured, as its last checkpoint is gone", stage.name, loop.measured)
        return None
    return Stage(
        f"{stage.name}_measured",
        (*stage.needs, stage.name),
        stage.config,
        run=partial(_run, stage.name, checkpoint),
        pretrained=stage.pretrained,
    )
