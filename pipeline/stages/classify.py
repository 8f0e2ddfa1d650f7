"""`classify`: fine-tune on the unseen classes with real images alone, with the baselines, and with generated ones."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hae import legacy
from hae.data.dataset import Dataset
from hae.metrics.baselines import crop_flip
from hae.metrics.classifier import ClassifyConfig, fine_tune, split_images, train_on_seen
from hae.networks.pretrained import resnet18
from hae.seeding import derive_seed
from hae.training.inputs import training_images
from hae.training.stage import Census, Stage
from pipeline.execution.job import StoreJob
from pipeline.models import ModelStageConfig, load_model, model_sections, model_stages

GENERATED = "generated"
GENERATED_AND_CROPPED = "generated_crop_flip"


@dataclass(frozen=True)
class ClassifySettings(ModelStageConfig):
    classify: ClassifyConfig


def seen_trunk(job: StoreJob) -> nn.Module:
    trunk = resnet18(job.weights("resnet18"))
    return train_on_seen(trunk, training_images(job), job.config.classify, job.config.seed, job.compute)


def _conditions(config: ClassifyConfig) -> list[str]:
    conditions = ["real", "crop_flip", GENERATED]
    if config.combined:
        conditions.append(GENERATED_AND_CROPPED)
    if config.trivial:
        conditions.append("trivial")
    return conditions


def _fine_tuner(trunk: nn.Module, job: StoreJob) -> Callable[[tuple[str, int]], dict[str, float]]:
    config = job.config.classify
    data = Dataset(job.input("data"))
    model = load_model(job, [job.config.generate.method])
    classes = [data.rows[name] for name in data.scored("unseen")]

    def added_images(condition: str, real: Tensor, seed: int) -> Tensor:
        if condition in ("crop_flip", "trivial"):
            return crop_flip(real, config.added, data.mirror, seed, trivial=condition == "trivial")
        outputs = torch.stack([model.outputs(pixels, config.added, seed, model.edit()) for pixels in real])
        if condition == GENERATED:
            return outputs
        outputs[:, 1::2] = real[:, None]
        return crop_flip(outputs.flatten(0, 1), 1, data.mirror, seed).view_as(outputs)

    def trial(item: tuple[str, int]) -> dict[str, float]:
        condition, seed = item
        train, select, test = split_images(classes, data.pixels, config, seed)
        if condition != "real":
            train = train.plus(added_images(condition, train.pixels, seed))
        accuracy = fine_tune(trunk, train, select, test, config, seed, job.compute)
        return {"accuracy": accuracy, "train_images": len(train.labels), "test_images": len(test.labels)}

    return trial


def read_study(folder: Path) -> dict[str, Any]:
    return legacy.upgrade_classifier(json.loads((folder / "classifier.json").read_text()))


def run(job: StoreJob, out: Path) -> None:
    trunk = job.on_worker(seen_trunk)
    seeds = [derive_seed(job.config.seed, repeat) for repeat in range(job.config.classify.seeds)]
    conditions = _conditions(job.config.classify)
    items = [(condition, seed) for seed in seeds for condition in conditions]
    results = dict(zip(items, job.map(partial(_fine_tuner, trunk), items), strict=True))
    rows = {}
    for condition in conditions:
        accuracies = [results[condition, seed]["accuracy"] for seed in seeds]
        rows[condition] = {
            "mean": statistics.mean(accuracies),
            "std": statistics.stdev(accuracies),
            "accuracies": accuracies,
            "train_images": results[condition, seeds[0]]["train_images"],
        }
    study = {"network": "resnet18", "test_images": results[items[0]]["test_images"], "conditions": rows}
    (out / "classifier.json").write_text(json.dumps(study, indent=1))


def _steps(settings: ClassifySettings, _census: Census) -> float:
    config = settings.classify
    return config.seen_steps + config.seeds * len(_conditions(config)) * config.steps


STAGE = Stage(
    "classify",
    ("data",),
    ClassifySettings,
    run=run,
    pretrained=lambda _: {"resnet18"},
    more_needs=model_stages,
    more_sections=model_sections,
    results="classifier.json",
    work=_steps,
)
