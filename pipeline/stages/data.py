"""`data`: decode the images once, into Arrow shards."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hae.data.dataset import DataConfig, write_dataset
from hae.data.glyphs import read_glyphs
from hae.data.groups import form_groups
from hae.data.mirroring import may_mirror
from hae.data.sources import open_source
from hae.data.splits import class_of
from hae.data.table import Shards
from hae.networks.extractors import Resnet
from hae.training.stage import Stage, StageConfig
from pipeline.execution.job import StoreJob

CLUSTERED_SIDE = 96


@dataclass(frozen=True)
class DataSettings(StageConfig):
    data: DataConfig


def _describe(job: StoreJob, images: Shards) -> dict[str, Any]:
    @torch.no_grad()
    def features(rows: Tensor) -> Tensor:
        network = Resnet(job.weights("resnet18"), CLUSTERED_SIDE)
        return torch.cat([network(images.read(part).permute(0, 3, 1, 2)) for part in rows.split(64)])

    assert job.source is not None
    config = job.config.data
    seed = job.config.seed
    roles = job.source.roles
    ids = images.ids()
    entries = form_groups(ids, roles, config.rare_below, features, seed)
    if config.mirror == "auto":
        rows = torch.tensor([row for row, image_id in enumerate(ids) if roles[class_of(image_id)] != "unseen"])
        entries["mirror"] = may_mirror(lambda some: images.read(some).permute(0, 3, 1, 2), rows, seed)
    return entries


def run(job: StoreJob, out: Path) -> None:
    config = job.config.data
    source = job.source
    assert source is not None
    mirror = source.mirrors(config)
    write = partial(write_dataset, out, roles=source.roles, rare_below=config.rare_below, mirror=mirror)
    write = partial(write, train_on_validation=config.train_on_validation, describe=partial(_describe, job))
    if source.path is None:
        write(read_glyphs(config.glyph_classes, config.glyph_images, config.resolution))
    else:
        with open_source(source.path, config) as listing:
            images = listing.each(partial(listing.image, size=config.resolution, fit=config.fit))
            write(images, skipped=listing.skipped)
    validation = [f"{name}\n" for name, role in source.roles.items() if role == "validation"]
    (out / "validation.txt").write_text("".join(validation), "utf-8")


STAGE = Stage(
    "data",
    (),
    DataSettings,
    run=run,
    pretrained=lambda settings: {"resnet18"} if settings.data.uses_unlabelled else set(),
)
