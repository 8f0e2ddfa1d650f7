"""`metrics`: score each method beside the baselines, for the validation and the unseen classes."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from hae import legacy
from hae.data.dataset import Dataset
from hae.data.splits import Role
from hae.edits.method import Inverter
from hae.edits.options import Edit
from hae.methods import PAPERS_METHOD
from hae.metrics.nearest_neighbour import nearest_neighbour_scores
from hae.metrics.protocol import HeldOut, MetricsConfig, held_out, sizes
from hae.metrics.published import FIELD_OUTPUTS, as_published
from hae.metrics.samples import Samples
from hae.metrics.scores import Evaluator, Features, Measured, Scorer
from hae.model import Model
from hae.training.stage import Census, Stage
from pipeline.execution.job import StoreJob
from pipeline.models import ModelStageConfig, load_model, model_sections, model_stages
from pipeline.outputs import UNREFINED, baselines_of, make_outputs
from pipeline.stages.generate import references_in

ROLES: tuple[Role, ...] = ("validation", "unseen")


@dataclass(frozen=True)
class MetricsSettings(ModelStageConfig):
    metrics: MetricsConfig


def _sources(model: Model, config: MetricsConfig) -> dict[str, Edit | str]:
    """By the name of its scores, each edit or baseline that is scored."""
    edits = {name: model.edit(name) for name in model.methods}
    if config.table1 and PAPERS_METHOD in edits:
        published = as_published(edits[PAPERS_METHOD])
        if published != edits[PAPERS_METHOD]:
            edits[UNREFINED] = published
    return {**edits, **{name: name for name in baselines_of(model.methods)}}


def _measurer(job: StoreJob) -> Callable[[HeldOut], tuple[Features, dict[str, Measured]]]:
    settings = job.config
    data = Dataset(job.input("data"))
    samples = Samples(job.input("generate"))
    evaluator = Evaluator(settings.metrics, job.weights, job.compute.device)
    model = load_model(job)
    places = {r.row: place for place, r in enumerate(samples.references)}

    def measure(held: HeldOut) -> tuple[Features, dict[str, Measured]]:
        references = data.pixels(held.references)
        measured: dict[str, Measured] = {}
        for name, source in _sources(model, settings.metrics).items():
            if name == settings.generate.method and settings.metrics.protocol == "standard":
                outputs = list(samples.outputs(torch.tensor([places[row] for row in held.references.tolist()])))
            else:
                outputs = make_outputs(source, model, references, held.outputs, data.mirror, settings.seed)
            measured[name] = evaluator.measure(outputs, held.outputs, references=references)
        return evaluator.features(data.pixels(held.real)), measured

    return measure


def _latent_scores(job: StoreJob) -> dict[Role, dict[str, dict[str, float]]]:
    model = load_model(job)
    data = Dataset(job.input("data"))
    methods = {name: model.method(name) for name in model.methods}
    inverters = {name: method for name, method in methods.items() if isinstance(method, Inverter)}
    seed = job.config.seed
    return {
        role: {name: nearest_neighbour_scores(method, data, role, seed) for name, method in inverters.items()}
        for role in ROLES
    }


def _scores(
    config: MetricsConfig, classes: list[HeldOut], results: Iterable[tuple[Features, dict[str, Measured]]]
) -> dict[str, Any]:
    measured = []

    def real() -> Iterator[Features]:
        for features, outputs in results:
            measured.append(outputs)
            yield features

    scorer = Scorer(config, real(), [len(each.real) for each in classes], sizes(classes)["references"])
    return {name: scorer.scores([each[name] for each in measured]) for name in measured[0]}


def read_scores(folder: Path) -> dict[str, Any]:
    return legacy.upgrade_scores(json.loads((folder / "scores.json").read_text()))


def run(job: StoreJob, out: Path) -> None:
    config = job.config.metrics
    data = Dataset(job.input("data"))
    classes = {role: held_out(data, role, job.config.generate, config, job.config.seed) for role in ROLES}
    results = job.map(_measurer, [held for role in ROLES for held in classes[role]])
    report: dict[str, Any] = {
        "protocol": config.protocol,
        "networks": {
            "retention": "dinov2",
            "diversity": config.distance_network,
            "frechet": config.feature_network,
            "one_shot": "resnet18",
        },
        "judge_size": config.judge_size,
        "size": config.scored_size(job.config.data.resolution),
    }
    for role in ROLES:
        scores = _scores(config, classes[role], islice(results, len(classes[role])))
        report[role] = sizes(classes[role]) | {"scores": scores}
    for role, latent in job.on_worker(_latent_scores).items():
        report[role]["latent"] = latent
    (out / "scores.json").write_text(json.dumps(report, indent=1))


def _images_scored(settings: MetricsSettings, census: Census) -> float:
    if settings.metrics.protocol == "standard":
        outputs = references_in(settings, census) * settings.generate.outputs
    else:
        outputs = FIELD_OUTPUTS * len(census.held_out)
    real = sum(min(count, settings.metrics.most_real) for count in census.held_out)
    return outputs * (1 + len(settings.model)) + real


STAGE = Stage(
    "metrics",
    ("data", "generate"),
    MetricsSettings,
    run=run,
    pretrained=lambda settings: settings.metrics.networks,
    more_needs=model_stages,
    more_sections=model_sections,
    version=3,
    results="scores.json",
    work=_images_scored,
)
