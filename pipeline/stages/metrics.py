"""`metrics`: score each method beside the baselines, for the validation and the unseen classes."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from hae import legacy
from hae.data.dataset import Dataset
from hae.data.splits import Role
from hae.metrics.baselines import baselines_of, make_outputs
from hae.metrics.nearest_neighbour import nearest_neighbour_scores
from hae.metrics.protocol import HeldOut, MetricsConfig, held_out, sizes
from hae.metrics.samples import Samples
from hae.metrics.scores import Evaluator, Features, Measured, Scorer
from pipeline.execution.job import Job
from pipeline.methods import load_model

ROLES: tuple[Role, ...] = ("validation", "unseen")


def _measurer(job: Job) -> Callable[[HeldOut], tuple[Features, dict[str, Measured]]]:
    recipe = job.recipe
    data = Dataset(job.input("data"))
    samples = Samples(job.input("generate"))
    evaluator = Evaluator(recipe.metrics, job.weights, job.compute.device)
    model = load_model(job)
    places = {r.row: place for place, r in enumerate(samples.references)}

    def measure(held: HeldOut) -> tuple[Features, dict[str, Measured]]:
        references = data.pixels(held.references)
        measured: dict[str, Measured] = {}
        for name in (*model.methods, *baselines_of(model.methods)):
            if name == recipe.generate.method and recipe.metrics.protocol == "standard":
                outputs = list(samples.outputs(torch.tensor([places[row] for row in held.references.tolist()])))
            else:
                source = model.edit(name) if name in model.methods else name
                outputs = make_outputs(source, model, references, held.outputs, data.mirror, recipe.seed)
            measured[name] = evaluator.measure(outputs, held.outputs, references=references)
        return evaluator.features(data.pixels(held.real)), measured

    return measure


def _latent_scores(job: Job) -> dict[Role, dict[str, dict[str, float]]]:
    model = load_model(job)
    data = Dataset(job.input("data"))
    by_role = {}
    for role in ROLES:
        scores = {
            name: nearest_neighbour_scores(model.method(name), data, role, job.recipe.seed) for name in model.methods
        }
        by_role[role] = {name: values for name, values in scores.items() if values}
    return by_role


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


def run(job: Job, out: Path) -> None:
    config = job.recipe.metrics
    data = Dataset(job.input("data"))
    classes = {role: held_out(data, role, job.recipe.generate, config, job.recipe.seed) for role in ROLES}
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
    }
    for role in ROLES:
        scores = _scores(config, classes[role], islice(results, len(classes[role])))
        report[role] = sizes(classes[role]) | {"scores": scores}
    for role, latent in job.on_worker(_latent_scores).items():
        report[role]["latent"] = latent
    (out / "scores.json").write_text(json.dumps(report, indent=1))
