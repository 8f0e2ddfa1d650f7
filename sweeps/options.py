"""The command line: the pipeline's own options, and a section of settings for each study."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from hae.cli import Parser
from hae.configs import with_settings
from hae.errors import require
from hae.methods import METHODS
from pipeline.cli.options import Options, parse, with_shared_flags
from pipeline.cli.settings import Settings
from pipeline.graph import STAGES
from sweeps.execution.resources import TrialsConfig
from sweeps.studies.ablation import AblationConfig
from sweeps.studies.augmentation import AugmentationConfig
from sweeps.studies.benchmark import BenchmarkConfig
from sweeps.studies.geometry import GeometryConfig
from sweeps.studies.grid import GridConfig
from sweeps.studies.losses import LossesConfig
from sweeps.studies.sampling import SamplingConfig

STUDY_HELP = {
    "grid": "any settings, each at the values that --grid.values lists",
    "sampling": "the method's options, such as radius and step or keep, with a recommended setting",
    "losses": "loss weights and learning rate, by Optuna with ASHA",
    "ablation": "the paper's Table 2, or another method without each of its parts",
    "benchmark": "its Table 1",
    "augmentation": "its Tables 3 to 6",
    "geometry": "the second paper: the latent spaces of a VAE and three disentangling models",
}


@dataclass(frozen=True)
class SweepSettings(Settings):
    """All that a YAML file may set.

    Args:
        seed: Seeds the class split, the weights, the batches and the samples.
    """

    MAPPINGS: ClassVar[tuple[str, ...]] = ("grid.values", "sampling.values", "losses.values", "augmentation.values")
    OPEN_MAPPINGS: ClassVar[tuple[str, ...]] = ("losses.ranges",)

    trials: TrialsConfig = field(default_factory=TrialsConfig)
    grid: GridConfig = field(default_factory=GridConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    losses: LossesConfig = field(default_factory=LossesConfig)
    ablation: AblationConfig = field(default_factory=AblationConfig)
    benchmark: BenchmarkConfig = field(default_factory=BenchmarkConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    geometry: GeometryConfig = field(default_factory=GeometryConfig)


@dataclass(frozen=True)
class Request:
    """A parsed command.

    Attributes:
        options: Their recipe is that of the whole model.
        method: The one that --method names, if any.
    """

    options: Options
    settings: SweepSettings
    method: str | None
    apply: bool


def parse_sweep(arguments: Sequence[str]) -> Request:
    parser = Parser(
        prog="python -m sweeps.run",
        description="Run studies on Ray Tune. Each first builds the pipeline's stages that it lacks.",
        epilog="Any setting is a flag too, such as --sampling.radii '[6, 5.5]'. --help-settings lists them.",
        allow_abbrev=False,
    )
    studies = "; ".join(f"{name}: {line}" for name, line in STUDY_HELP.items())
    parser.add_argument("command", nargs="+", choices=STUDY_HELP, metavar="STUDY", help=studies)
    parser.add_argument(
        "--method", choices=METHODS, help="the method to study (default: the preset's); it has no bearing on geometry"
    )
    parser.add_argument(
        "--apply", action="store_true", help="register the model with the recommended settings, and put it in --out"
    )
    with_shared_flags(parser, [*STAGES, "trunk", "disentangle", "trials"])
    options, settings = parse(parser, SweepSettings, arguments, "sampling")
    flags = parser.parse_known_args(arguments)[0]
    chosen = flags.command
    require(len(set(chosen)) == len(chosen), "a study is named twice")
    require(
        not flags.apply or len({"sampling", "losses"} & set(chosen)) == 1,
        "--apply needs exactly one of the studies that recommend settings: sampling or losses",
    )
    methods = options.recipe.methods
    if flags.method and flags.method not in methods:
        options = replace(options, recipe=with_settings(options.recipe, {"methods": (*methods, flags.method)}))
    return Request(options, settings, flags.method, flags.apply)
