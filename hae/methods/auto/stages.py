"""`calibrate_auto`: choose the `auto` method's mixtures. Also that method's part of a model."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from hae.configs import build
from hae.data.dataset import Dataset
from hae.edits.method import Options, Weights
from hae.methods.auto.calibration import AutoConfig, calibrate
from hae.methods.auto.method import TONE_CHANGES, AutoModelConfig
from hae.methods.auto.mixture import CROP, EXPOSURE
from hae.methods.calibrating import FILE, read_findings
from hae.methods.implementation import ConfiguredMethod, Findings, MethodSettings
from hae.networks.extractors import Dinov2, Resnet, in_batches
from hae.seeding import stream
from hae.training.job import Job
from hae.training.stage import Census, Stage

CALIBRATION = "calibrate_auto"
WEIGHTS = "auto.safetensors"


@dataclass(frozen=True)
class AutoSettings(MethodSettings):
    """`mixable` holds the recipe's methods that edit pixels, and `drawing` those that draw for a mixture."""

    auto: AutoConfig
    mixable: Mapping[str, ConfiguredMethod]
    drawing: Mapping[str, ConfiguredMethod]

    def __post_init__(self) -> None:
        self.auto.components(self.mixable, self.drawing)

    @property
    def mixed(self) -> dict[str, ConfiguredMethod]:
        return {**self.mixable, **{name: method for name, method in self.drawing.items() if self.auto.allows(name)}}


def _mixed_stages(settings: AutoSettings) -> tuple[str, ...]:
    """The methods are mixed by strength, and so before their own calibration."""
    return tuple(stage for method in settings.mixed.values() for stage in method.implementation.named("learns"))


def _measure(job: Job[AutoSettings]) -> tuple[AutoModelConfig, Weights, Findings]:
    config = job.config.auto
    networks = Dinov2(job.weights("dinov2"), config.judge_size), Resnet(job.weights("resnet18"), config.judge_size)
    features = [in_batches(network, job.compute.device) for network in networks]
    others = {name: method.restored(job) for name, method in job.config.mixed.items()}
    drawings = [
        (name, dict(options)) for name, method in job.config.mixed.items() for options in method.implementation.drawings
    ]
    return calibrate(others, features, Dataset(job.input("data")), config, job.config.seed, drawings)


def _run(job: Job[AutoSettings], out: Path) -> None:
    config, weights, scores = job.on_worker(_measure)
    save_file(weights, out / WEIGHTS)
    (out / FILE).write_text(json.dumps(scores | {"config": asdict(config)}, indent=1))


def _references(settings: AutoSettings, census: Census) -> float:
    return min(settings.auto.references, sum(count // 2 for count in census.validation))


def findings(job: Job[AutoSettings], _options: Options) -> Findings:
    return read_findings(job, CALIBRATION)


def assemble(job: Job[AutoSettings]) -> tuple[AutoModelConfig, Weights]:
    """Before its calibration, as `hae bench` times it, the mixture has equal shares and arbitrary exposures."""
    if job.files(CALIBRATION):
        config = build(AutoModelConfig, read_findings(job, CALIBRATION)["config"])
        return config, load_file(job.input(CALIBRATION) / WEIGHTS)
    components = tuple((name, 1.0) for name in (CROP, EXPOSURE, *job.config.mixable))
    shares = (1 / len(components),) * len(components)
    tone_changes = 0.2 * torch.randn(TONE_CHANGES, 2, generator=stream("tones"))
    return AutoModelConfig(components, (shares,), (1.0,), mirror=True), {"tone_changes": tone_changes}


STAGE = Stage(
    CALIBRATION,
    ("data",),
    AutoSettings,
    run=_run,
    role="calibrates",
    pretrained=lambda _: {"dinov2", "resnet18"},
    more_needs=_mixed_stages,
    more_sections=_mixed_stages,
    results=FILE,
    work=_references,
)
