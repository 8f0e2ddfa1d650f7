"""`classify`: fine-tune on the unseen classes with real images alone, with crop+flip, and with generated ones."""

import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import nn

from hae.data.dataset import Dataset
from hae.metrics.baselines import crop_flip
from hae.metrics.classifier import fine_tune, split_images, train_on_seen
from hae.networks.pretrained import resnet18
from hae.seeding import derive_seed
from pipeline.execution.job import Job
from pipeline.methods import load_model
from pipeline.stages import parts

CONDITIONS = ("real", "crop_flip", "hae")


def seen_trunk(job: Job) -> nn.Module:
    trunk, recipe = resnet18(job.weights("resnet18")), job.recipe
    return train_on_seen(trunk, parts.training_images(job), recipe.classify, recipe.seed, job.compute)


def _fine_tuner(trunk: nn.Module, job: Job) -> Callable[[tuple[str, int]], dict[str, float]]:
    config, data, model = job.recipe.classify, Dataset(job.input("data")), load_model(job, [job.recipe.generate.method])

    def trial(item: tuple[str, int]) -> dict[str, float]:
        condition, seed = item
        train, select, test = split_images([data.rows[n] for n in data.scored("unseen")], data.pixels, config, seed)
        if condition in ("crop_flip", "trivial"):
            train = train.plus(crop_flip(train.pixels, config.added, data.mirror, seed, condition == "trivial"))
        elif condition != "real":
            made = torch.stack([model.outputs(pixels, config.added, seed, model.edit()) for pixels in train.pixels])
            if condition == "hae_crop_flip":
                made[:, 1::2] = train.pixels[:, None]
                made = crop_flip(made.flatten(0, 1), 1, data.mirror, seed).view_as(made)
            train = train.plus(made)
        accuracy = fine_tune(trunk, train, select, test, config, seed, job.compute)
        return {"accuracy": accuracy, "train_images": len(train.labels), "test_images": len(test.labels)}

    return trial


def run(job: Job, out: Path) -> None:
    trunk = job.on_worker(seen_trunk)
    seeds = [derive_seed(job.recipe.seed, repeat) for repeat in range(job.recipe.classify.seeds)]
    tried = CONDITIONS + ("hae_crop_flip",) * job.recipe.classify.combined + ("trivial",) * job.recipe.classify.trivial
    items = [(condition, seed) for seed in seeds for condition in tried]
    results = list(job.map(partial(_fine_tuner, trunk), items))
    conditions = {}
    for first, condition in enumerate(tried):
        accuracies = [result["accuracy"] for result in results[first :: len(tried)]]
        conditions[condition] = {
            "mean": statistics.mean(accuracies),
            "std": statistics.stdev(accuracies),
            "accuracies": accuracies,
            "train_images": results[first]["train_images"],
        }
    study = {"network": "resnet18", "test_images": results[0]["test_images"], "conditions": conditions}
    (out / "classifier.json").write_text(json.dumps(study, indent=1))
