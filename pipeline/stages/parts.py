"""Load what earlier stages made."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from hae.configs import build
from hae.data.dataset import Dataset, TrainingImages
from hae.data.images import to_signed
from hae.editor import Editor
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.perturbation import Calibration, Sampling
from hae.methods.warp.method import Warper
from hae.model import ModelConfig
from hae.networks.perceptual import PerceptualName, perceptual_distance
from pipeline.execution.job import Job

PICTURED = 12


def training_images(job: Job) -> TrainingImages:
    """The only way that a training stage reads images."""
    return Dataset(job.input("data")).training()


def pictured_items(data: TrainingImages) -> Tensor:
    return torch.linspace(0, len(data.rows) - 1, PICTURED).long()


def network_in(job: Job, name: str, network: str) -> dict[str, Tensor] | None:
    """A network's weights, if the job has that input and it holds them."""
    file = f"{network}.safetensors"
    return load_file(job.input(name) / file) if job.holds(name, file) else None


def generator_from(job: Job, stage: str) -> Generator:
    generator = Generator(job.recipe.stylegan2.generator, job.recipe.data.resolution)
    generator.load_state_dict(load_file(job.input(stage) / "generator.safetensors"))
    return generator


def inverter(job: Job, config: EncoderConfig) -> Callable[[Tensor], Tensor]:
    """From training items to their W+, on the device. In float32, as the finished model inverts."""
    weights = load_file(job.input("psp") / "encoder.safetensors")
    encoder = Encoder(config, job.recipe.data.resolution, *weights["w_mean"].shape).eval()
    encoder.load_state_dict(weights)
    data, compute = training_images(job), job.compute
    compute.place(encoder.requires_grad_(False))
    return lambda items: encoder(to_signed(data.pixels(items).to(compute.device)))


def perceptual(job: Job, name: PerceptualName) -> nn.Module:
    distance = perceptual_distance(name, job.weights(name))
    job.compute.place(distance)
    return distance


def warper(job: Job, folder: Path | None = None) -> Warper:
    """Frozen, on the device. `folder` is read in place of the `warp` stage's."""
    weights = load_file((folder or job.input("warp")) / "warp.safetensors")
    network = Warper(job.recipe.warp.network, job.recipe.data.resolution, len(weights["seen_codes"]))
    network.load_state_dict(weights)
    job.compute.place(network.eval().requires_grad_(False))
    return network


def calibration(job: Job) -> dict[str, Any]:
    return json.loads((job.input("calibrate") / "calibration.json").read_text())


def model_parts(job: Job, autoencoder: Path | None = None) -> tuple[ModelConfig, dict[str, Tensor]]:
    """With the `warp` method if the job has it. `autoencoder` is a folder to read in place of the `hae` stage's."""
    recipe, edit = job.recipe, job.recipe.generate
    config = ModelConfig(
        recipe.data.resolution,
        recipe.stylegan2.generator,
        recipe.psp.encoder,
        recipe.hae.network,
        Sampling("geodesic", edit.radius, edit.step),
        fit=recipe.data.fit,
    )
    psp, autoencoder = job.input("psp"), autoencoder or job.input("hae")
    weights = load_file(autoencoder / "seen_codes.safetensors")
    folders = {"generator": psp, "encoder": psp, "autoencoder": autoencoder}
    if "calibrate" in job.inputs:
        folders["warp"], curve = job.input("warp"), build(Calibration, calibration(job)["curve"])
        sampling = Sampling(edit.method, edit.radius, edit.step, edit.keep)
        classes = tuple(Dataset(job.input("data")).trained)
        config = replace(config, sampling=sampling, warp=recipe.warp.network, calibration=curve, warp_classes=classes)
    for part, folder in folders.items():
        weights |= {f"{part}.{key}": t for key, t in load_file(folder / f"{part}.safetensors").items()}
    return config, weights


def model(job: Job, autoencoder: Path | None = None) -> Editor:
    return Editor(*model_parts(job, autoencoder), job.compute.device)
