"""The part of a method's declaration that needs torch: its class, its settings and its stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from hae.data.dataset import DataConfig, Dataset
from hae.edits.method import Inverter, Method, Mixture, Options, PixelEditor, Weights
from hae.figures.config import ReportConfig
from hae.figures.sections import Section
from hae.training.job import Job
from hae.training.stage import Role, Stage, StageConfig

Findings = dict[str, Any]


@dataclass(frozen=True)
class MethodSettings(StageConfig):
    """The sections of the recipe that a method's outputs depend on. A subclass's new fields join the recipe.

    A mixture may also have the field `mixable`, which is no section: the recipe fills it with the methods that edit
    pixels. `__post_init__` is the place to refuse sections that do not fit together.
    """

    data: DataConfig


@dataclass(frozen=True)
class ReportInputs:
    """What a method's sections of the report are made from.

    Attributes:
        generate: The recipe's section of that name, with the model's default for each option.
        findings: What the method has put in metrics.json.
    """

    data: Dataset
    seed: int
    generate: Any
    report: ReportConfig
    findings: Findings


@dataclass(frozen=True)
class Implementation:
    """How a method is built.

    Attributes:
        assemble: From a job whose config is a `settings`, to the config and the weights that `method` takes. The
            job may lack the stages that calibrate.
        stages: In an order in which they can run.
        also_reads: The shared stages that `assemble` reads, besides `data`.
        presets: For a preset's name, the method's own sections in it. Others keep their defaults.
        findings: From such a job and the default options, to what goes into metrics.json under the method's name.
        report: Its own sections of the report.
        search: What the `losses` study draws: for each dotted setting, its (least, most) or its choices.
        searched_if: The settings that are drawn only where another, drawn before them, has a certain value.
        ablations: The dotted settings that the `ablation` study sets to 0 in turn, each with that variant's label.
        loaders: For each pretrained network that it alone reads, a function that loads its file, or raises.
        bench: Dotted settings that `hae bench` changes, as it has no pretrained files.
        inversion_cure: For a method that inverts: what to do where that alone loses the class.
        fixed_by_weights: For a method that --from and --init can take from a model: from its stored config, the dotted
            settings that its weights fix. The weights are then NAME.safetensors in the input ORIGIN, and its stages
            are `skipped_by` its NAME.
        drawings: For a method that draws new images: the options at which a mixture tries it, for a classifier.
    """

    method: type[Method]
    settings: type[MethodSettings]
    assemble: Callable[[Any], tuple[Any, Weights]]
    stages: tuple[Stage, ...] = ()
    also_reads: tuple[str, ...] = ()
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    findings: Callable[[Any, Options], Findings] = lambda *_: {}
    report: Callable[[Any, ReportInputs], list[Section]] = lambda *_: []
    search: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    searched_if: Mapping[str, tuple[str, Any]] = field(default_factory=dict)
    ablations: Mapping[str, str] = field(default_factory=dict)
    loaders: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
    bench: Mapping[str, Any] = field(default_factory=dict)
    inversion_cure: str = "train for longer"
    fixed_by_weights: Callable[[Any], dict[str, Any]] | None = None
    drawings: tuple[Options, ...] = ()

    @property
    def inverts(self) -> bool:
        return issubclass(self.method, Inverter)

    @property
    def mixes(self) -> bool:
        return issubclass(self.method, Mixture)

    @property
    def mixable(self) -> bool:
        return issubclass(self.method, PixelEditor) and not self.mixes

    def named(self, *roles: Role) -> tuple[str, ...]:
        """The names of its stages that have these roles."""
        return tuple(stage.name for stage in self.stages if stage.role in roles)

    @property
    def model_stages(self) -> tuple[str, ...]:
        """The stages that `assemble` reads."""
        return (*self.also_reads, *self.named("learns", "calibrates"))

    @property
    def sections(self) -> tuple[str, ...]:
        """The names of its settings' own sections."""
        common = {"mixable", "drawing", *(each.name for each in fields(MethodSettings))}
        return tuple(each.name for each in fields(self.settings) if each.name not in common)


@dataclass(frozen=True)
class ConfiguredMethod:
    """A method of a recipe, with its settings there."""

    implementation: Implementation
    settings: MethodSettings

    def job(self, job: Job[Any]) -> Job[Any]:
        """Another stage's job, as this method's own functions take it."""
        return replace(job, config=self.settings)

    def parts(self, job: Job[Any]) -> tuple[Any, Weights]:
        return self.implementation.assemble(self.job(job))

    def restored(self, job: Job[Any]) -> Method:
        """The method, from a job's inputs, on its device."""
        config, weights = self.parts(job)
        return self.implementation.method.restored(config, self.settings.data.resolution, weights, job.compute.device)
