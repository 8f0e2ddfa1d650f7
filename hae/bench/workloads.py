"""A recipe's loops and its model, set to work on glyphs.

The pretrained networks have seeded weights here. They cost the same as the real ones, and nothing trained is kept.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hae.compute import Compute
from hae.data.dataset import Dataset, write_dataset
from hae.data.glyphs import CHARACTERS, class_name, read_glyphs
from hae.data.images import to_pil
from hae.data.table import Shards, write_shards
from hae.methods.geodesic.networks.autoencoder import Autoencoder
from hae.methods.geodesic.networks.encoder import Encoder
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.networks.identity import IdentityDistance
from hae.methods.geodesic.perturbation import Calibration, Sampling
from hae.methods.geodesic.training import autoencoder, psp, stylegan2
from hae.methods.geodesic.training.adversary import Adversary
from hae.methods.warp import training as warp
from hae.methods.warp.method import Warper
from hae.methods.warp.pairs import Pairs
from hae.model import Model, ModelConfig, save_weights
from hae.networks.perceptual import PerceptualName, ResnetDistance, perceptual_distance
from hae.recipes.presets import Recipe
from hae.seeding import seeded
from hae.training.distributed import ProcessGroup
from hae.training.state import State

LOOPS, USES = ("stylegan2", "psp", "hae", "warp"), ("invert", "generate")
CLASSES, EACH, OUTPUTS = 16, 16, 32


@dataclass(frozen=True)
class Workload:
    """Each item that is drawn from `steps` does the work of `images` images.

    Attributes:
        period: The steps after which all lazy penalties have come round.
    """

    steps: Iterator[Any]
    images: int
    period: int = 1
    state: State[Any] | None = None


def names_for(recipe: Recipe) -> list[str]:
    return [name for name in (*LOOPS, *USES) if name != "warp" or recipe.generate.method == "warp"]


class Workshop:
    """Each of `LOOPS` and `USES` is a method that gives a `Workload`. The loops never end."""

    def __init__(self, recipe: Recipe, compute: Compute, scratch: Path, batch: int | None = None) -> None:
        """`batch` takes the place of each loop's batch and micro-batch, and of the images in a call of the model."""
        self.recipe, self.compute, self.scratch, self.batch = recipe, compute, scratch, batch
        self.resolution = recipe.data.resolution
        glyphs, names = read_glyphs(CLASSES, EACH, self.resolution), map(class_name, CHARACTERS[:CLASSES])
        write_dataset(scratch, glyphs, dict.fromkeys(names, "seen"), rare_below=0, mirror=False)
        self.data = Dataset(scratch).training()

    def _config(self, name: str, **changes: Any) -> Any:
        sizes = {} if self.batch is None else {"batch": self.batch, "micro_batch": self.batch}
        return replace(getattr(self.recipe, name), steps=sys.maxsize, **sizes, **changes)

    def _weights(self, architecture: str) -> Path:
        from torchvision.models import get_model

        with seeded(architecture):
            save_weights(get_model(architecture), file := self.scratch / f"{architecture}.safetensors")
        return file

    def _perceptual(self, name: PerceptualName) -> nn.Module:
        self.compute.place(distance := perceptual_distance(name, self._weights(name)))
        return distance

    def _generator(self) -> Generator:
        with seeded("generator"):
            return Generator(self.recipe.stylegan2.generator, self.resolution)

    def stylegan2(self) -> Workload:
        config = self._config("stylegan2")
        state = stylegan2.start(config, self.resolution, 0, self.compute)
        # A young run would skip the augmentation, which a long one pays for.
        state.networks.adversary.augment_p.fill_(0.2 * (config.adversary.ada_target < 1))
        steps = stylegan2.train(state, config, self.data, 0, self.compute, ProcessGroup())
        return Workload(steps, config.batch, math.lcm(config.path_every, config.adversary.r1_every), state)

    def psp(self) -> Workload:
        config, generator = self._config("psp", arcface_start=False), self._generator()
        adversary = identity = None
        if config.tune_generator:
            with seeded("adversary"):
                adversary = Adversary(self.recipe.stylegan2.adversary, generator.size)
        if config.identity == "moco":
            self.compute.place(identity := IdentityDistance("moco", self._weights("resnet50")))
        state = psp.start(config, generator, adversary, self.data, 0, self.compute)
        perceptual = self._perceptual(config.perceptual)
        steps = psp.train(state, config, self.data, perceptual, 0, self.compute, ProcessGroup(), identity)
        return Workload(steps, config.batch, adversary.config.r1_every if adversary else 1, state)

    def hae(self) -> Workload:
        config, generator = self._config("hae", principal_start=False), self._generator()
        with seeded("latents"):
            centres = torch.randn(CLASSES, generator.rows, generator.width)[self.data.labels]
            w_plus = centres + 0.3 * torch.randn_like(centres)
        write_shards(self.scratch / "w_plus", (("", each) for each in w_plus.numpy()))
        self.compute.place(generator)
        latents, perceptual = Shards(self.scratch / "w_plus"), self._perceptual(config.perceptual)
        state = autoencoder.start(config, self.data, latents, 0, self.compute)
        steps = autoencoder.train(
            state, config, self.data, latents, generator, perceptual, 0, self.compute, ProcessGroup()
        )
        return Workload(steps, config.batch, state=state)

    def warp(self) -> Workload:
        config, pairs, resnet = self._config("warp"), Pairs(self.data), self._perceptual("resnet18")
        assert isinstance(resnet, ResnetDistance)
        state = warp.start(config, pairs, resnet, 0, self.compute)
        return Workload(
            warp.train(state, config, pairs, resnet, 0, self.compute, ProcessGroup()), 2 * config.batch, 1, state
        )

    def _model(self) -> Model:
        recipe, generator = self.recipe, self._generator()
        config = ModelConfig(
            self.resolution, recipe.stylegan2.generator, recipe.psp.encoder, recipe.hae.network, Sampling()
        )
        with seeded("model"):
            parts = nn.ModuleDict({"generator": generator})
            parts["encoder"] = Encoder(recipe.psp.encoder, self.resolution, generator.rows, generator.width)
            parts["autoencoder"] = Autoencoder(recipe.hae.network, generator.rows, generator.width)
            parts.register_buffer("seen_codes", torch.randn(len(self.data), recipe.hae.network.dim))
            if recipe.generate.method == "warp":
                curve = Calibration((1.0,), (1.0,), 1.0)
                config = replace(config, sampling=Sampling("warp"), warp=recipe.warp.network, calibration=curve)
                parts["warp"] = warper = Warper(recipe.warp.network, self.resolution, len(self.data))
                with torch.no_grad():
                    warper.remember(torch.randn_like(warper.seen_codes), self.data.labels)
        return Model(config, parts.state_dict(), self.compute.device)

    def invert(self) -> Workload:
        model, images = self._model(), to_pil(self.data.pixels(torch.arange(self.batch or OUTPUTS) % len(self.data)))
        return Workload((model.invert(images) for _ in count()), len(images))

    def generate(self) -> Workload:
        """The outputs of one reference, by the recipe's own method."""
        model, reference, n = self._model(), to_pil(self.data.pixels(torch.arange(1))), self.batch or OUTPUTS
        return Workload((model.generate(reference, n, seed=seed) for seed in count()), n)
