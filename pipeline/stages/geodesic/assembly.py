"""The stages of the paper's method, and its part of a model."""

from pathlib import Path

from safetensors.torch import load_file

from hae.methods.base import Weights
from hae.methods.geodesic.method import GeodesicConfig
from hae.recipes.recipe import Recipe
from pipeline.execution.job import ORIGIN, Job
from pipeline.execution.stage import Stage
from pipeline.stages.geodesic import autoencoder, latents, psp, stylegan2


def _fine_tuned(recipe: Recipe) -> tuple[str, ...]:
    return (ORIGIN,) if recipe.origin and recipe.origin.tuned else ()


STAGES = (
    Stage(
        "stylegan2",
        ("data",),
        ("data", "stylegan2"),
        train=stylegan2.train,
        networks=lambda recipe: {"resnet18"} if recipe.stylegan2.frechet_every else set(),
        more_needs=_fine_tuned,
    ),
    Stage(
        "psp",
        ("data", "stylegan2"),
        ("data", "stylegan2", "psp"),
        train=psp.train,
        networks=lambda recipe: recipe.psp.networks,
        more_needs=_fine_tuned,
    ),
    Stage("latents", ("data", "psp"), ("data", "psp"), run=latents.run),
    Stage(
        "hae",
        ("data", "psp", "latents"),
        ("data", "stylegan2", "hae", "origin"),
        train=autoencoder.train,
        networks=lambda recipe: {recipe.hae.perceptual},
    ),
)


def parts(job: Job, folder: Path | None) -> tuple[GeodesicConfig, Weights]:
    recipe, inversion, folder = job.recipe, job.input("psp"), folder or job.input("hae")
    weights = load_file(folder / "seen_codes.safetensors")
    for part, home in (("generator", inversion), ("encoder", inversion), ("autoencoder", folder)):
        weights |= {f"{part}.{key}": tensor for key, tensor in load_file(home / f"{part}.safetensors").items()}
    return GeodesicConfig(recipe.stylegan2.generator, recipe.psp.encoder, recipe.hae.network), weights


def captions(recipe: Recipe) -> dict[str, str]:
    tuned = " This is only the generator's start: it goes on training with the encoder." * recipe.psp.tune_generator
    redrawing = ("psp",) if recipe.keeps("autoencoder") else ("psp", "hae")
    redrawn = dict.fromkeys(redrawing, "Seen images, above what this stage makes of them.")
    return {"stylegan2": f"Samples from random codes.{tuned}"} | redrawn
