"""Load what earlier stages made."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from hae.data.dataset import Dataset, TrainingImages
from hae.model import Model, ModelConfig
from hae.networks.generator import Generator
from hae.networks.perceptual import PerceptualName, perceptual_distance
from hae.sampling import Sampling
from pipeline.job import Job

PICTURED = 12


def training_images(job: Job) -> TrainingImages:
    """The only way that a training stage reads images."""
    return Dataset(job.input("data")).training()


def pictured_items(data: TrainingImages) -> Tensor:
    return torch.linspace(0, len(data.rows) - 1, PICTURED).long()


def generator_from(job: Job, stage: str) -> Generator:
    generator = Generator(job.recipe.stylegan2.generator, job.recipe.data.resolution)
    generator.load_state_dict(load_file(job.input(stage) / "generator.safetensors"))
    return generator


def perceptual(job: Job, name: PerceptualName) -> nn.Module:
    distance = perceptual_distance(name, job.weights(name))
    job.compute.place(distance)
    return distance


def model_parts(job: Job) -> tuple[ModelConfig, dict[str, Tensor]]:
    recipe, edit = job.recipe, job.recipe.generate
    config = ModelConfig(
        recipe.data.resolution,
        recipe.stylegan2.generator,
        recipe.psp.encoder,
        recipe.hae.network,
        Sampling(edit.method, edit.radius, edit.step),
    )
    weights = load_file(job.input("hae") / "seen_codes.safetensors")
    for stage, part in (("psp", "generator"), ("psp", "encoder"), ("hae", "autoencoder")):
        weights |= {f"{part}.{key}": t for key, t in load_file(job.input(stage) / f"{part}.safetensors").items()}
    return config, weights


def model(job: Job) -> Model:
    return Model(*model_parts(job), job.compute.device)
