"""The command line: the pipeline's own options, and a section of settings for each study."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from hae.cli import Parser
from hae.errors import require
from hae.methods import METHODS
from pipeline.cli.options import Options, Settings, parse, with_shared_flags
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
    "sampling": "radius against step, or keep, with a recommended setting",
    "losses": "loss weights and learning rate, by Optuna with ASHA",
    "ablation": "the paper's Table 2, or the warp without each of its parts",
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

    PAPER_FIRST: ClassVar[bool] = True
    MAPPINGS: ClassVar[tuple[str, ...]] = ("grid.values",)

    trials: TrialsConfig = field(default_factory=TrialsConfig)
    grid: GridConfig = field(default_factory=GridConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    losses: LossesConfig = field(default_factory=LossesConfig)
    ablation: AblationConfig = field(default_factory=AblationConfig)
    benchmark: BenchmarkConfig = field(default_factory=BenchmarkConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    geometry: GeometryConfig = field(default_factory=GeometryConfig)


def parse_sweep(arguments: Sequence[str]) -> tuple[Options, SweepSettings, bool]:
    """The options, the settings, and whether `--apply` is given."""
    short = Parser(add_help=False, allow_abbrev=False)
    short.add_argument(
        "--method",
        choices=METHODS,
        help="short for --generate.method (default: geodesic, the paper's); it has no bearing on geometry",
    )
    method = short.parse_known_args(arguments)[0].method
    arguments = [f"--generate.method={method}", *arguments] if method else arguments
    parser = Parser(
        parents=[short],
        prog="python -m sweeps.run",
        description="Run studies on Ray Tune. Each first builds the pipeline's stages that it lacks.",
        epilog="Any setting is a flag too, such as --sampling.radii '[6, 5.5]'. --help-settings lists them.",
        allow_abbrev=False,
    )
    studies = "; ".join(f"{name}: {line}" for name, line in STUDY_HELP.items())
    parser.add_argument("command", nargs="+", choices=STUDY_HELP, metavar="STUDY", help=studies)
    parser.add_argument(
        "--apply", action="store_true", help="register the model with the recommended settings, and put it in --out"
    )
    options, settings = parse(
        with_shared_flags(parser, [*STAGES, "trunk", "disentangle", "trials"]), SweepSettings, arguments, "sampling"
    )
    chosen, apply = options.command.split(), parser.parse_known_args(arguments)[0].apply
    require(method in (None, settings.generate.method), "--method and --generate.method differ: give one of them")
    require(len(set(chosen)) == len(chosen), "a study is named twice")
    require(
        not apply or len({"sampling", "losses"} & set(chosen)) == 1,
        "--apply needs exactly one of the studies that recommend settings: sampling or losses",
    )
    return options, settings, apply
