"""The stages of the `warp` method, and its part of a model."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file

from hae.data.dataset import DataConfig, Dataset
from hae.data.photos import as_photos
from hae.edits.method import Weights
from hae.figures.grids import grid
from hae.methods.calibrating import CalibrationSettings, calibration_stage, curve_findings, stored_curve
from hae.methods.warp import training
from hae.methods.warp.method import Warp, WarpModelConfig
from hae.methods.warp.pairs import Pairs
from hae.methods.warp.training import WarpConfig
from hae.networks.perceptual import ResnetDistance
from hae.networks.pretrained import save_weights
from hae.seeding import stream
from hae.training.failures import near_chance
from hae.training.inputs import load_perceptual, pictured_items, training_images
from hae.training.job import Job
from hae.training.stage import Stage, StageConfig, Training


@dataclass(frozen=True)
class WarpSettings(StageConfig):
    data: DataConfig
    warp: WarpConfig


@dataclass(frozen=True)
class CalibratedSettings(CalibrationSettings):
    warp: WarpConfig


def train(job: Job[WarpSettings]) -> Training:
    """Train the encoder and the decoder, and store the seen images' codes, whose differences are its edits."""
    config = job.config.warp
    seed = job.config.seed
    compute = job.compute
    data = replace(training_images(job), side=config.network.side(job.config.data.resolution))
    pairs = Pairs(data)
    resnet = load_perceptual(job, "resnet18")
    assert isinstance(resnet, ResnetDistance)
    state = training.start(config, pairs, resnet, seed, compute)
    stored = pairs.sample(seed)
    method = Warp(WarpModelConfig(config.network), job.config.data.resolution, {"seen_codes": stored})
    nets = state.networks
    compute.place(method)
    method.coder = nets.coder
    method.painter = nets.painter
    method.forecast = nets.forecast

    def picture() -> Image.Image:
        items = pictured_items(data)
        first = data.pixels(items)
        second = data.pixels(pairs.same_class.of(items, stream(seed, "picture")))
        method.eval()
        warped = [method.transfer(a, a, b, 1.0, {}) for a, b in zip(as_photos(first), as_photos(second), strict=True)]
        return grid(torch.stack([first, torch.stack(warped), second]))

    def export(out: Path) -> None:
        method.eval()
        method.store_seen(
            torch.cat([method.codes(data.pixels(part)) for part in stored.split(256)]), pairs.groups[stored]
        )
        save_weights(method, out / "warp.safetensors")

    share = float(nets.unlike)
    note = (
        f"the diversity loss has weight {share:.2f} and the reconstruction loss {1 - share:.2f}, "
        f"by warp.diversity_threshold {config.diversity_threshold:g}"
    )
    warnings = partial(
        near_chance, classes=int(data.labels.max()) + 1, cure="raise --warp.class_weight or --warp.steps"
    )
    loop = training.loop(state, config, pairs, resnet, compute)
    return Training(loop, picture, export, (note,), warnings if config.class_weight else lambda _: [])


def assemble(job: Job[CalibratedSettings]) -> tuple[WarpModelConfig, Weights]:
    classes = tuple(Dataset(job.input("data")).trained)
    config = WarpModelConfig(job.config.warp.network, stored_curve(job, "calibrate"), classes)
    return config, load_file(job.input("warp") / "warp.safetensors")


def _restore(job: Job[CalibratedSettings]) -> Warp:
    config, weights = assemble(job)
    return Warp.restored(config, job.config.data.resolution, weights, job.compute.device)


STAGES = (
    Stage(
        "warp",
        ("data",),
        WarpSettings,
        train=train,
        role="learns",
        pretrained=lambda _: {"resnet18"},
        caps_workers=True,
        main_loss="classes",
        caption="Seen images, each warped towards another image of its class, and that other image.",
    ),
    calibration_stage("calibrate", "warp", CalibratedSettings, _restore),
)
findings = partial(curve_findings, "calibrate")
