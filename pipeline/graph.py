"""The stages, what each depends on, and the keys that say when one must run again."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from hae.configs import stored_values
from hae.networks.pretrained import Pretrained
from hae.recipes.presets import Recipe
from hae.training.batches import LoopConfig
from hae.training.distributed import ProcessGroup
from pipeline.execution.job import ORIGIN, Job, Training
from pipeline.stages import calibrate, classify, data, disentangle, final, generate, metrics, report, warp
from pipeline.stages.geodesic import autoencoder, geometry, latents, psp, stylegan2
from pipeline.store.artifacts import Artifact, digest_of

# The stages and sections that only the `warp` method has. A recipe of the paper's method neither builds nor reads them.
WARP = ("warp", "calibrate")


def _in_use(names: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    return names if recipe.generate.method == "warp" else tuple(name for name in names if name not in WARP)


def skipped(recipe: Recipe) -> list[str]:
    """The stages that --from makes needless. With an imported autoencoder, `hae` only embeds the seen images."""
    networks = {"stylegan2": "generator", "psp": "encoder", "latents": "autoencoder"}
    return [stage for stage, network in networks.items() if recipe.keeps(network)]


def with_skipped(recipe: Recipe, known: Mapping[str, Artifact]) -> dict[str, Artifact]:
    """The imported networks stand for the skipped stages' results."""
    return dict(known) | {stage: known[ORIGIN] for stage in skipped(recipe) if ORIGIN in known}


@dataclass(frozen=True)
class Stage:
    """Either `run` or `train` does the work.

    Attributes:
        needs: The stages whose outputs it reads.
        sections: The parts of the recipe that it reads, besides the seed.
        networks: The pretrained networks that it reads.
        version: Raise it when a change of code must invalidate stored results.
    """

    name: str
    needs: tuple[str, ...]
    sections: tuple[str, ...]
    run: Callable[[Job, Path], None] | None = None
    train: Callable[[Job, ProcessGroup], Training] | None = None
    networks: Callable[[Recipe], set[Pretrained]] = lambda _: set()
    version: int = 1

    @property
    def module(self) -> str:
        return (self.run or self.train).__module__

    def under(self, recipe: Recipe) -> "Stage":
        """Without the inputs that the recipe's method does not have, and with the weights that it fine-tunes."""
        if self.name in ("stylegan2", "psp") and recipe.origin and recipe.origin.tuned:
            return replace(self, needs=(*self.needs, ORIGIN))
        return self if self.name in WARP else replace(self, needs=_in_use(self.needs, recipe))

    def loop(self, recipe: Recipe) -> LoopConfig:
        """A training stage's own section."""
        return getattr(recipe, self.name)

    def visible(self, recipe: Recipe) -> Recipe:
        """The recipe without the other sections, so that reading what the key does not cover fails at once."""
        visible = copy.copy(recipe)
        for field in fields(recipe):
            if field.name not in _covered(self.sections, recipe):
                object.__setattr__(visible, field.name, None)
        return visible

    def settings(self, recipe: Recipe) -> dict[str, Any]:
        """What the key covers of the recipe, under the names of the flags."""
        return settings_of(recipe, self.sections)

    def key(self, recipe: Recipe, inputs: Mapping[str, str]) -> str:
        """`inputs` maps names to digests. Runs that differ only in length share what precedes the dash."""
        settings, length = self.settings(recipe), ""
        if self.train and self.loop(recipe).extendable:
            length = f"-{settings.pop(f'{self.name}.steps')}"
        return digest_of([self.name, self.version, settings, dict(inputs)])[:16] + length


def _covered(sections: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    return ("seed", *(_in_use(sections, recipe) if "generate" in sections else sections))


def settings_of(recipe: Recipe, sections: tuple[str, ...]) -> dict[str, Any]:
    return flatten({name: value for name, value in stored_values(recipe).items() if name in _covered(sections, recipe)})


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = list(value) if isinstance(value, tuple) else value
    return flat


MODEL_SECTIONS = ("data", "stylegan2", "psp", "hae", *WARP, "generate")
MODEL_STAGES = ("data", "psp", "hae", *WARP)

STAGES = {
    stage.name: stage
    for stage in (
        Stage("data", (), ("data",), run=data.run),
        Stage("stylegan2", ("data",), ("data", "stylegan2"), train=stylegan2.train),
        Stage(
            "psp",
            ("data", "stylegan2"),
            ("data", "stylegan2", "psp"),
            train=psp.train,
            networks=lambda recipe: recipe.psp.networks,
        ),
        Stage("latents", ("data", "psp"), ("data", "psp"), run=latents.run),
        Stage(
            "hae",
            ("data", "psp", "latents"),
            ("data", "stylegan2", "hae", "origin"),
            train=autoencoder.train,
            networks=lambda recipe: {recipe.hae.perceptual},
        ),
        Stage("warp", ("data",), ("data", "warp"), train=warp.train, networks=lambda _: {"resnet18"}),
        Stage("calibrate", ("data", "warp"), ("data", *WARP), run=calibrate.run, networks=lambda _: {"dinov2"}),
        Stage("generate", MODEL_STAGES, MODEL_SECTIONS, run=generate.run),
        Stage(
            "metrics",
            (*MODEL_STAGES, "generate"),
            (*MODEL_SECTIONS, "metrics"),
            run=metrics.run,
            networks=lambda recipe: recipe.metrics.networks,
            version=2,
        ),
        Stage(
            "classify",
            MODEL_STAGES,
            (*MODEL_SECTIONS, "classify"),
            run=classify.run,
            networks=lambda _: {"resnet18"},
        ),
        Stage(
            "report",
            ("data", "stylegan2", "psp", "hae", *WARP, "generate", "metrics", "classify"),
            (*MODEL_SECTIONS, "metrics", "classify", "report", "origin"),
            run=report.run,
            version=2,
        ),
    )
}


# Those of `all`, and those that are built only when they are asked for.
EVERY_STAGE = STAGES | {
    stage.name: stage
    for stage in (
        Stage(
            "geometry",
            ("data", "psp", "hae"),
            ("data", "stylegan2", "psp", "hae", "generate", "survey"),
            run=geometry.run,
            networks=lambda recipe: {"resnet18"} if recipe.survey.perceptual else set(),
        ),
        Stage("disentangle", ("data",), ("disentangle",), train=disentangle.train),
    )
}


def stages_for(target: str, recipe: Recipe) -> list[Stage]:
    """A stage with all that it depends on, or `all`, in an order in which they can run."""
    stages = [stage.under(recipe) for stage in EVERY_STAGE.values()]
    wanted = {"report" if target == "all" else target}
    for stage in reversed(stages):
        if stage.name in wanted:
            wanted |= set(stage.needs)
    return [stage for stage in stages if stage.name in wanted - set(skipped(recipe))]


FINAL = Stage("final", (*MODEL_STAGES, "report"), MODEL_SECTIONS, run=final.run)
# No class is left to measure these on, so they stay those of the run that chose the settings.
CHOSEN = ("calibrate", "report")


def final_stages(recipe: Recipe) -> list[Stage]:
    """What --final builds after `all`, from every class."""
    trained = {stage.name for name in _in_use(("hae", "warp"), recipe) for stage in stages_for(name, recipe)}
    return [*(stage for stage in stages_for("all", recipe) if stage.name in trained), FINAL.under(recipe)]
