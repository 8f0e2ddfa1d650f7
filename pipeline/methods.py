"""The table of each method's stages, and the model that is assembled from their results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hae import legacy
from hae.data import fingerprints
from hae.data.sizes import as_size
from hae.methods import METHODS, PAPERS_METHOD, with_mixed
from hae.methods.base import Method, Weights
from hae.model import Model, built
from hae.recipes.recipe import Recipe
from hae.saving.config import ModelConfig
from hae.saving.folder import write_model
from pipeline.execution.job import Job
from pipeline.execution.stage import Stage
from pipeline.stages import analogy, auto
from pipeline.stages.geodesic import assembly as geodesic
from pipeline.stages.parts import training_images
from pipeline.stages.warp import assembly as warp


@dataclass(frozen=True)
class MethodStages:
    """How the pipeline builds a method.

    Attributes:
        parts: Its config and weights, from a job's inputs. A folder takes the place of `learns`.
        stages: In an order in which they can run.
        sections: The parts of the recipe that its outputs depend on.
        model: The stages that `parts` reads.
        shared: The stages that a study's seeds and variants have in common.
        learns: The training stages that each seed or variant builds for itself.
        calibrates: The stages after those, which measure held-out images.
        findings: What goes into metrics.json, under its name.
        captions: For the report: its stages that train, and what each one's sample picture shows.
        search: What the `losses` study draws: for each dotted setting, its [least, most] or its choices.
        searched_if: The settings that are drawn only where another, drawn before them, has a certain value.
        ablations: The dotted settings that the `ablation` study sets to 0 in turn, each with that variant's label.
    """

    parts: Callable[[Job, Path | None], tuple[Any, Weights]]
    stages: tuple[Stage, ...] = ()
    sections: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    shared: tuple[str, ...] = ("data",)
    learns: tuple[str, ...] = ()
    calibrates: tuple[str, ...] = ()
    findings: Callable[[Job], dict[str, Any]] = lambda _: {}
    captions: Callable[[Recipe], dict[str, str]] = lambda _: {}
    search: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    searched_if: Mapping[str, tuple[str, Any]] = field(default_factory=dict)
    ablations: Mapping[str, str] = field(default_factory=dict)

    @property
    def own(self) -> tuple[str, ...]:
        return self.learns + self.calibrates


def _mixed(recipe: Recipe) -> "MethodStages":
    """The stages of the methods that a mixture draws on."""
    return stages_of([name for name in recipe.trained if METHODS[name].edits_pixels])


def _mixable(job: Job) -> dict[str, Method]:
    """The methods whose stages are among a job's inputs, before their calibration."""
    names = [name for name, each in METHOD_STAGES.items() if each.learns and {*each.learns} <= job.inputs.keys()]
    parts = {name: METHOD_STAGES[name].parts(job, None) for name in names}
    return {name: built(name, *each, job.recipe.data.resolution, job.compute.device) for name, each in parts.items()}


METHOD_STAGES = {
    "geodesic": MethodStages(
        geodesic.parts,
        geodesic.STAGES,
        sections=("stylegan2", "psp", "hae"),
        model=("psp", "hae"),
        shared=("data", "psp", "latents"),
        learns=("hae",),
        captions=geodesic.captions,
        search={
            "hae.adaptive_lambda2": (True, False),
            "hae.lambda1": (0.1, 10.0),
            "hae.lambda2": (1.0, 300.0),
            "hae.lambda2_band": (0.15, 2.4),
            "hae.lambda3": (0.01, 3.0),
            "hae.lr": (3e-5, 2e-3),
        },
        searched_if={
            "hae.lambda2": ("hae.adaptive_lambda2", False),
            "hae.lambda2_band": ("hae.adaptive_lambda2", True),
        },
    ),
    "warp": MethodStages(
        warp.parts,
        warp.STAGES,
        sections=("warp", "calibrate"),
        model=("warp", "calibrate"),
        learns=("warp",),
        calibrates=("calibrate",),
        findings=warp.findings,
        captions=warp.captions,
        search={
            "warp.pixel_weight": (0.3, 10.0),
            "warp.adversarial_weight": (0.03, 1.5),
            "warp.class_weight": (0.01, 1.0),
            "warp.stray_weight": (0.3, 10.0),
            "warp.smooth_weight": (0.3, 20.0),
            "warp.lr": (2e-4, 5e-3),
        },
        ablations={
            "warp.adversarial_weight": "No discriminator",
            "warp.class_weight": "No hyperbolic loss",
            "warp.stray_weight": "No diversity loss",
            "warp.smooth_weight": "No smoothing",
            "warp.disguise": "No paired augmentation",
        },
    ),
    "analogy": MethodStages(
        analogy.parts,
        analogy.STAGES,
        sections=("analogy", "calibrate"),
        model=("analogy", analogy.CALIBRATION),
        learns=("analogy",),
        calibrates=(analogy.CALIBRATION,),
        findings=analogy.findings,
    ),
    "auto": MethodStages(
        auto.parts,
        (
            Stage(
                auto.CALIBRATION,
                ("data",),
                ("data", "auto"),
                run=partial(auto.calibrate, _mixable),
                networks=lambda _: {"dinov2", "resnet18"},
                more_needs=lambda recipe: _mixed(recipe).learns,
                more_sections=lambda recipe: _mixed(recipe).learns,
            ),
        ),
        sections=("auto",),
        model=(auto.CALIBRATION,),
        calibrates=(auto.CALIBRATION,),
        findings=auto.findings,
    ),
}


def stages_of(names: Sequence[str]) -> MethodStages:
    """Several methods' stages and sections together, with the last one's functions."""
    joined: dict[str, Any] = {
        kind: tuple(dict.fromkeys(item for name in names for item in getattr(METHOD_STAGES[name], kind)))
        for kind in ("sections", "model", "shared", "learns", "calibrates")
    }
    return replace(METHOD_STAGES[names[-1] if names else PAPERS_METHOD], **joined)


def model_stages(recipe: Recipe) -> tuple[str, ...]:
    return stages_of(recipe.trained).model


def model_sections(recipe: Recipe) -> tuple[str, ...]:
    named = ("methods",) if legacy.methods_are_keyed(recipe.trained, recipe.generate.method) else ()
    return (*named, *(section for name in recipe.trained for section in METHOD_STAGES[name].sections))


def captions(recipe: Recipe) -> dict[str, str]:
    return {stage: text for name in recipe.trained for stage, text in METHOD_STAGES[name].captions(recipe).items()}


def model_parts(
    job: Job, methods: Sequence[str] = (), folder: Path | None = None
) -> tuple[ModelConfig, dict[str, Weights]]:
    """The config and weights of the recipe's methods, or of the named ones and those that they mix."""
    recipe = job.recipe
    methods = with_mixed(methods or recipe.trained, recipe.trained)
    configs, weights = zip(*(METHOD_STAGES[name].parts(job, folder) for name in methods), strict=True)
    default = recipe.generate.method if recipe.generate.method in methods else methods[0]
    options = {k: v for k, v in recipe.generate.options.items() if any(k in METHODS[m].option_names for m in methods)}
    config = ModelConfig(
        recipe.data.resolution,
        dict(zip(methods, configs, strict=True)),
        default,
        options,
        recipe.data.fit,
        as_size(recipe.generate.size),
        recipe.data.range,
    )
    return config, dict(zip(methods, weights, strict=True))


def load_model(job: Job, methods: Sequence[str] = (), folder: Path | None = None) -> Model:
    return Model(*model_parts(job, methods, folder), job.compute.device)


def save_model(job: Job, folder: Path) -> None:
    config, weights = model_parts(job)
    data = training_images(job)
    batches = torch.arange(len(data.rows)).split(256)
    weights[fingerprints.GROUP] = fingerprints.record_training_images(map(data.pixels, batches))
    write_model(config, weights, folder)
