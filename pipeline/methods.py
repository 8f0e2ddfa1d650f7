"""The table of each method's stages, and the model that is assembled from their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hae.methods import METHODS, PAPERS_METHOD
from hae.methods.base import Weights
from hae.model import Model
from hae.recipes.recipe import Recipe
from hae.saving.config import ModelConfig
from pipeline.execution.job import Job
from pipeline.execution.stage import Stage
from pipeline.stages import analogy
from pipeline.stages.geodesic import assembly as geodesic
from pipeline.stages.warp import assembly as warp


@dataclass(frozen=True)
class MethodStages:
    """How the pipeline builds a method.

    Attributes:
        parts: Its config and weights, from a job's inputs. A folder takes the place of the first of `own`.
        stages: In an order in which they can run.
        sections: The parts of the recipe that its outputs depend on.
        model: The stages that `parts` reads.
        shared: The stages that a study's seeds and variants have in common.
        own: Those that each has for itself. The first learns, and any others calibrate on held-out classes.
        findings: What goes into metrics.json, under its name.
        captions: For the report: its stages that train, and what each one's sample picture shows.
    """

    parts: Callable[[Job, Path | None], tuple[Any, Weights]]
    stages: tuple[Stage, ...] = ()
    sections: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    shared: tuple[str, ...] = ("data",)
    own: tuple[str, ...] = ()
    findings: Callable[[Job], dict[str, Any]] = lambda _: {}
    captions: Callable[[Recipe], dict[str, str]] = lambda _: {}


METHOD_STAGES = {
    "geodesic": MethodStages(
        geodesic.parts,
        geodesic.STAGES,
        sections=("stylegan2", "psp", "hae"),
        model=("psp", "hae"),
        shared=("data", "psp", "latents"),
        own=("hae",),
        captions=geodesic.captions,
    ),
    "warp": MethodStages(
        warp.parts,
        warp.STAGES,
        sections=("warp", "calibrate"),
        model=("warp", "calibrate"),
        own=("warp", "calibrate"),
        findings=warp.findings,
        captions=warp.captions,
    ),
    "analogy": MethodStages(
        analogy.parts,
        analogy.STAGES,
        sections=("analogy", "calibrate"),
        model=("analogy", analogy.CALIBRATION),
        own=("analogy", analogy.CALIBRATION),
        findings=analogy.findings,
    ),
}


def model_stages(recipe: Recipe) -> tuple[str, ...]:
    return tuple(stage for name in recipe.trained for stage in METHOD_STAGES[name].model)


def model_sections(recipe: Recipe) -> tuple[str, ...]:
    """`methods` counts only where it says more than its default does, so that naming the same ones changes no key."""
    named = () if set(recipe.trained) == {PAPERS_METHOD, recipe.generate.method} else ("methods",)
    return (*named, *(section for name in recipe.trained for section in METHOD_STAGES[name].sections))


def captions(recipe: Recipe) -> dict[str, str]:
    return {stage: text for name in recipe.trained for stage, text in METHOD_STAGES[name].captions(recipe).items()}


def model_parts(
    job: Job, methods: Sequence[str] = (), folder: Path | None = None
) -> tuple[ModelConfig, dict[str, Weights]]:
    """Of the recipe's methods, or of the named ones alone."""
    recipe, methods = job.recipe, methods or job.recipe.trained
    configs, weights = zip(*(METHOD_STAGES[name].parts(job, folder) for name in methods), strict=True)
    default = recipe.generate.method if recipe.generate.method in methods else methods[0]
    options = {k: v for k, v in recipe.generate.options.items() if any(k in METHODS[m].option_names for m in methods)}
    config = ModelConfig(
        recipe.data.resolution,
        dict(zip(methods, configs, strict=True)),
        default,
        options,
        recipe.data.fit,
        recipe.generate.size,
    )
    return config, dict(zip(methods, weights, strict=True))


def load_model(job: Job, methods: Sequence[str] = (), folder: Path | None = None) -> Model:
    return Model(*model_parts(job, methods, folder), job.compute.device)
