from dataclasses import dataclass

import torch
from safetensors.torch import load_file

from hae.figures.grids import grid
from hae.methods.implementation import MethodSettings
from hae.networks.pretrained import save_weights
from hae.training.batches import LoopConfig
from hae.training.inputs import pictured_items, training_images
from hae.training.loop import Column, Examples, Loop, Phase
from hae.training.stage import Stage, Training
from hae.training.state import State

from .method import Tint, TintModelConfig


@dataclass(frozen=True)
class TintConfig(LoopConfig):
    """The `tint` method.

    Args:
        gain: The spread to learn, as a share of that of an image's own values.
    """

    lr: float = 0.05
    gain: float = 1.0


@dataclass(frozen=True)
class TintSettings(MethodSettings):
    tint: TintConfig


def train(job):
    config = job.config.tint
    data = training_images(job)
    tint = Tint(TintModelConfig(), job.config.data.resolution, {})
    job.compute.place(tint)
    state = State(tint, {"tint": torch.optim.Adam(tint.parameters(), config.lr, fused=True)})

    def fit(this_pass):
        spreads = (this_pass.inputs["pixels"] / 255).std((2, 3))
        error = (tint.spread - config.gain * spreads).square().mean()
        this_pass.backward(error, "tint")
        this_pass.log(error=error)

    loop = Loop(state, config, Examples(len(data), {"pixels": Column(data.pixels)}), [Phase("fit", fit, ("tint",))])
    return Training(
        loop,
        picture=lambda: grid(data.pixels(pictured_items(data))[None]),
        export=lambda out: save_weights(tint, out / "tint.safetensors"),
    )


def assemble(job):
    return TintModelConfig(), load_file(job.input("tint") / "tint.safetensors")


STAGE = Stage("tint", ("data",), TintSettings, train=train, role="learns", main_loss="error", caption="Seen images.")
