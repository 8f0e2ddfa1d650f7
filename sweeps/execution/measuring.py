"""What trials do to a model. A worker serves many trials, and keeps its networks and real features between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from PIL import Image
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.splits import Role
from hae.edits.options import Edit
from hae.figures.sheets import sheet
from hae.metrics.protocol import held_out, sizes
from hae.metrics.scores import Evaluator, Scorer
from hae.model import Model
from hae.training.stage import Training
from pipeline.execution.inline import build_here
from pipeline.execution.job import Source, StoreJob
from pipeline.execution.keys import settings_of
from pipeline.execution.plan import Plan
from pipeline.graph import EVERY_STAGE
from pipeline.models import load_model
from pipeline.outputs import make_outputs
from pipeline.store.checkpoints import prune
from sweeps.axes import Studied
from sweeps.execution.trials import Trial

CLASSES_SHOWN, OUTPUTS_SHOWN = 6, 6

Thing = TypeVar("Thing")

_held: dict[str, tuple[Any, Any]] = {}


def held(kind: str, identity: Any, make: Callable[[], Thing]) -> Thing:
    """A cache with one entry for each kind, which is made anew only when its identity changes."""
    if kind not in _held or _held[kind][0] != identity:
        _held.pop(kind, None)
        _held[kind] = identity, make()
    return _held[kind][1]


def digests(job: StoreJob, *inputs: str) -> list[str]:
    return [job.device, *(job.inputs[name].digest for name in inputs)]


def dataset_of(job: StoreJob) -> Dataset:
    return held("data", (job.store, digests(job, "data")), lambda: Dataset(job.input("data")))


def model_of(job: StoreJob) -> Model:
    """The recipe's default method alone. Its stored options may be another trial's, so always name the edit."""
    method = Studied(job.config)
    inputs = digests(job, *(name for name in method.inputs if name in job.inputs))
    return held(
        "model", (inputs, settings_of(job.config, method.model_sections)), lambda: load_model(job, [method.name])
    )


def evaluator_of(job: StoreJob) -> Evaluator:
    config = job.config.metrics
    identity = config, digests(job, *sorted(config.networks))
    return held("judge", identity, lambda: Evaluator(config, job.weights, job.compute.device))


def with_trained(trial: Trial, name: str, after_step: Callable[[Training], None] = lambda _: None) -> StoreJob:
    """The trial's job, with a stage as a further input. If the store lacks that, this process builds it."""
    job = trial.job
    store = job.store
    stage = EVERY_STAGE[name].under(job.config)
    inputs = {need: job.inputs[need] for need in stage.inputs(job.config)}
    plan = Plan(stage, job.config, store, Source(None, "", {}), inputs, redo=bool(trial.retrain_before))
    artifact = store.find(stage.name, plan.key)
    if not artifact or artifact.attempt.begun < trial.retrain_before:
        artifact = build_here(plan, job, trial.checkpoint_seconds, after_step)
        prune(store, f"{stage.name}/{plan.key}/", keep=1)
    return replace(job, inputs={**job.inputs, stage.name: artifact})


def flat_scores(scores: dict[str, Any]) -> dict[str, float]:
    """A `Scorer`'s result as one row of numbers."""
    row: dict[str, float] = {}
    for name, (low, high) in scores["intervals"].items():
        row |= {name: scores[name]} | ({} if low is None else {f"{name}_low": low, f"{name}_high": high})
    return row | {"images": scores["images"], "pairs": scores["pairs"]}


def sample_grid(names: Sequence[str], references: Sequence[Tensor], outputs: Sequence[Tensor]) -> Image.Image:
    """For the first classes, one reference [3, H, W] and its first outputs."""
    rows = [[reference[None], made[:OUTPUTS_SHOWN]] for reference, made in zip(references, outputs, strict=True)]
    return sheet(rows[:CLASSES_SHOWN], names[:CLASSES_SHOWN], ["Reference", "Outputs"])


def measure(job: StoreJob, model: Model | None, role: Role, source: Edit | str) -> tuple[dict[str, float], Image.Image]:
    """The scores that the `metrics` stage would give an edit or a baseline, and a sample grid."""
    recipe = job.config
    data = dataset_of(job)
    evaluator = evaluator_of(job)
    classes = held_out(data, role, recipe.generate, recipe.metrics, recipe.seed)
    scorer = held(
        "scorer",
        (evaluator, data, [each.real.tolist() for each in classes], sizes(classes)),
        lambda: Scorer(
            recipe.metrics,
            (evaluator.features(data.pixels(each.real)) for each in classes),
            [len(each.real) for each in classes],
            sizes(classes)["references"],
        ),
    )
    measured = []
    references = []
    shown = []
    for each in classes:
        pixels = data.pixels(each.references)
        outputs = make_outputs(source, model, pixels, each.outputs, data.mirror, recipe.seed)
        measured.append(evaluator.measure(outputs, each.outputs, references=pixels))
        references.append(pixels[0].clone())
        shown.append(outputs[0][:OUTPUTS_SHOWN].clone())
    picture = sample_grid([each.name for each in classes], references, shown)
    return flat_scores(scorer.scores(measured)) | sizes(classes), picture


def trace(
    job: StoreJob, model: Model, role: Role, edits: Sequence[Edit]
) -> tuple[list[dict[str, float]], list[Image.Image]]:
    """A row of scores and a sample grid for each edit."""
    rows = []
    pictures = []
    for edit in edits:
        values, picture = measure(job, model, role, "copy" if edit.options.get("strength") == 0 else edit)
        rows.append(edit.options | values)
        pictures.append(picture)
    return rows, pictures
