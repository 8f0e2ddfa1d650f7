"""`metrics`: score the outputs beside three baselines, for the validation and the unseen classes."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hae.data.dataset import Dataset
from hae.data.splits import Role
from hae.metrics.baselines import crop_flip
from hae.metrics.frechet import frechet_distance
from hae.metrics.samples import Samples
from hae.metrics.scores import RetentionProbe, pair_distances
from hae.networks.judges import Dinov2, Inception
from hae.networks.perceptual import SCORE_SUFFIX
from hae.seeding import derive_seed, stream
from pipeline.job import Job
from pipeline.stages import parts

ROLES: tuple[Role, ...] = ("validation", "unseen")
METHODS = ("hae", "copy", "inversion", "crop_flip")
FRECHET_NAMES = {"dinov2": "fd_dinov2", "inception": "fid_clean"}
BATCH = 64

Measures = dict[str, Tensor]


def _measurer(job: Job) -> Callable[[tuple[str, list[int]]], dict[str, np.ndarray]]:
    """An item is a method with places of references, or `real` with rows of the data."""
    config, compute = job.recipe.metrics, job.compute
    data, samples = Dataset(job.input("data")), Samples(job.input("generate"))
    judges: dict[str, nn.Module] = {"dinov2": Dinov2(job.weights("dinov2"), config.judge_size)}
    if config.frechet == "inception":
        judges["inception"] = Inception(job.weights("inception"))
    compute.place(*judges.values())
    distance = parts.perceptual(job, config.diversity)

    def images_of(method: str, places: Tensor) -> Tensor:
        """[N, distinct images of each, 3, H, W]."""
        if method == "hae":
            return samples.outputs(places)
        if method == "inversion":
            return samples.inversions(places)[:, None]
        real = data.pixels(places if method == "real" else samples.rows(places))
        if method == "crop_flip":
            seed = derive_seed(job.recipe.seed, *places.tolist())
            return crop_flip(real, job.recipe.generate.outputs, data.mirror, seed)
        return real[:, None]

    @torch.no_grad()
    def measure(item: tuple[str, list[int]]) -> dict[str, np.ndarray]:
        images = images_of(item[0], torch.tensor(item[1]))
        batches = images.flatten(0, 1).split(BATCH)
        found = {
            name: torch.cat([judge(b.to(compute.device)).cpu() for b in batches]) for name, judge in judges.items()
        }
        if item[0] != "real":
            paired = images if images.shape[1] > 1 else images.expand(-1, 2, -1, -1, -1)
            found["distances"] = pair_distances(paired, distance, compute.device)
        return {name: values.numpy() for name, values in found.items()}

    return measure


def _held_out(job: Job, data: Dataset, samples: Samples, role: Role) -> list[Tensor]:
    """Rows of each scored class that are not references."""
    references = samples.rows(samples.places(role))
    spare = {name: data.rows[name][~torch.isin(data.rows[name], references)] for name in data.scored(role)}
    return [
        rows[
            torch.randperm(len(rows), generator=stream(job.recipe.seed, "real", name))[: job.recipe.metrics.real_images]
        ]
        for name, rows in spare.items()
    ]


def _scores(job: Job, measures: dict[str, Measures], real_labels: Tensor, labels: Tensor) -> dict[str, Any]:
    config, real = job.recipe.metrics, measures["real"]
    probe = RetentionProbe(real["dinov2"], real_labels)
    scores = {}
    for method in METHODS:
        made = measures[method]
        count = len(made["dinov2"])
        scores[method] = {
            "retention_dinov2": probe.retention(made["dinov2"], labels.repeat_interleave(count // len(labels))),
            f"diversity_{SCORE_SUFFIX[config.diversity]}": float(made["distances"].mean()),
            FRECHET_NAMES[config.frechet]: frechet_distance(made[config.frechet], real[config.frechet]),
            "images": count,
            "pairs": len(made["distances"]),
        }
    return {
        "classes": len(labels.unique()),
        "references": len(labels),
        "real_images": len(real_labels),
        "scores": scores,
    }


def run(job: Job, out: Path) -> None:
    config, data, samples = job.recipe.metrics, Dataset(job.input("data")), Samples(job.input("generate"))
    held_out = {role: _held_out(job, data, samples, role) for role in ROLES}
    work = []
    for role in ROLES:
        work += [(role, "real", rows) for rows in torch.cat(held_out[role]).split(BATCH)]
        for method in METHODS:
            each = job.recipe.generate.outputs if method in ("hae", "crop_flip") else 1
            work += [(role, method, places) for places in samples.places(role).split(max(BATCH // each, 1))]

    gathered = defaultdict(list)
    results = job.map(_measurer, [(method, places.tolist()) for _, method, places in work])
    for (role, method, _), found in zip(work, results, strict=True):
        gathered[role, method].append(found)

    report: dict[str, Any] = {
        "networks": {"retention": "dinov2", "diversity": config.diversity, "frechet": config.frechet},
        "judge_size": config.judge_size,
    }
    for role in ROLES:
        measures = {
            method: {name: torch.from_numpy(np.concatenate([part[name] for part in found])) for name in found[0]}
            for (group, method), found in gathered.items()
            if group == role
        }
        names = data.scored(role)
        labels = torch.tensor([names.index(r.name) for r in samples.references if r.group == role])
        real_labels = torch.repeat_interleave(torch.tensor([len(rows) for rows in held_out[role]]))
        report[role] = _scores(job, measures, real_labels, labels)
    (out / "scores.json").write_text(json.dumps(report, indent=1))
