"""A prepared data set on disk: the images once, as shards, and a small file of classes."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hae import legacy
from hae.data import glyphs
from hae.data.photos import resize
from hae.data.same_class import labels_of
from hae.data.source_config import Fit, SourceConfig, require_fit
from hae.data.splits import Role, rows_by_class
from hae.data.table import Shards, write_shards
from hae.errors import require, require_at_least, require_between


@dataclass(frozen=True)
class DataConfig(SourceConfig):
    """The images and their split.

    Args:
        resolution: Side of the images in pixels: a power of two from 32 to 1024.
        mirror: Whether a mirrored image keeps its class. By default photos do, and glyphs do not. `auto` measures it.
        glyph_classes: Characters to render, where there is no --data.
        glyph_images: Images of each character.
        fit: How an image becomes square: crop keeps its centre, pad lays it on white, squash stretches it.
        train_on_validation: Train on the validation classes too, as the paper holds none out. Their scores then
            flatter the model, and are no guide for tuning.
    """

    resolution: int = 256
    mirror: bool | Literal["auto"] | None = None
    glyph_classes: int = len(glyphs.CHARACTERS)
    glyph_images: int = 48
    fit: Fit = "crop"
    train_on_validation: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.resolution in (32, 64, 128, 256, 512, 1024),
            f"resolution must be a power of two from 32 to 1024, not {self.resolution}",
        )
        require_between(1, len(glyphs.CHARACTERS), glyph_classes=self.glyph_classes)
        require_at_least(1, glyph_images=self.glyph_images)
        require_fit(self.fit)


def write_dataset(
    folder: Path,
    images: Iterable[tuple[str, Image.Image]],
    roles: dict[str, Role],
    rare_below: int,
    mirror: bool,
    skipped: Collection[str] = (),
    train_on_validation: bool = False,
    describe: Callable[[Shards], dict[str, Any]] = lambda _: {},
) -> None:
    """Write a data set's folder. `skipped` holds the ids of unreadable images, and may grow while `images` is read.

    `describe` gives the entries of classes.json that depend on the pixels.
    """
    write_shards(folder / "images", ((name, np.asarray(image)) for name, image in images))
    description = {"roles": roles, "rare_below": rare_below, "mirror": mirror} | describe(Shards(folder / "images"))
    description |= legacy.stored_class_entries({"skipped": sorted(skipped), "train_on_validation": train_on_validation})
    (folder / "classes.json").write_text(json.dumps(description, indent=1))


@dataclass(frozen=True)
class TrainingImages:
    """All that a loop can see of the data. An *item* is an image or, after the last image, a mirror.

    Attributes:
        images: The table, [H, W, 3] in uint8.
        rows: The table's rows that may be trained on.
        labels: The class of each of them, from 0.
        side: In pixels, if the images are to be shrunk.
    """

    images: Shards
    rows: Tensor
    labels: Tensor
    mirror: bool
    side: int | None = None

    def __len__(self) -> int:
        return len(self.rows) * (2 if self.mirror else 1)

    def pixels(self, items: Tensor) -> Tensor:
        """uint8 [N, 3, H, W]."""
        pixels = self.images.read(self.rows[items % len(self.rows)])
        mirrored = (items >= len(self.rows))[:, None, None, None]
        pixels = torch.where(mirrored, pixels.flip(2), pixels).permute(0, 3, 1, 2)
        return resize(pixels, self.side, self.side) if self.side else pixels

    def classes(self, items: Tensor) -> Tensor:
        return self.labels[items % len(self.rows)]


class Dataset:
    """A prepared data set. Its classes are the data's own, or the groups of `form_groups`.

    Attributes:
        held_out: What the validation and unseen roles hold: whole classes, or images of seen classes or of clusters.
    """

    def __init__(self, folder: Path) -> None:
        description = legacy.upgrade_classes(json.loads((folder / "classes.json").read_text()))
        self.roles: dict[str, Role] = description["roles"]
        self.mirror: bool = description["mirror"]
        self.skipped: list[str] = description["skipped"]
        trained = ("seen", "validation") if description["train_on_validation"] else ("seen",)
        self.trained = [name for name, role in self.roles.items() if role in trained]
        self.images = Shards(folder / "images")
        self.ids = self.images.ids()
        rows = defaultdict(list, rows_by_class(self.ids))
        groups = description.get("groups", rows)
        self.rows = {name: torch.tensor(groups[name]) for name in self.roles}
        small = [name for name in self.roles if len(rows[name]) < description["rare_below"]]
        self.rare: list[str] = description.get("rare", small)
        self.held_out: Literal["classes", "images", "clusters"] = description["held_out"]
        self.unlabelled = len(rows[""])
        self._peers = description["peers"]

    def scored(self, role: Role) -> list[str]:
        """The classes of a role that have enough images to score."""
        return [name for name in self.roles if self.roles[name] == role and name not in self.rare]

    def distractors(self) -> list[str]:
        """The scored seen classes that are sure to differ from every held-out one."""
        return [name for name in self.scored("seen") if self.held_out == "classes" and "/" not in name]

    def others(self, name: str, references: Tensor) -> Tensor:
        """A class's rows but for the references. For held-out images, the seen ones of their class are among them."""
        rows = torch.cat([self.rows[name], torch.tensor(self._peers.get(name, []), dtype=torch.long)])
        return rows[~torch.isin(rows, references)]

    def pixels(self, rows: Tensor) -> Tensor:
        """uint8 [N, 3, H, W]."""
        return self.images.read(rows).permute(0, 3, 1, 2)

    def training(self) -> TrainingImages:
        """The seen classes, rare ones included, and with `train_on_validation` the validation ones."""
        seen = [self.rows[name] for name in self.trained]
        return TrainingImages(self.images, torch.cat(seen), labels_of(seen), self.mirror)
