"""Every setting that affects a result."""

from dataclasses import dataclass, field

from hae.data.dataset import DataConfig
from hae.errors import require, require_at_least
from hae.geometry.config import SurveyConfig
from hae.geometry.disentangling.training import DisentangleConfig
from hae.methods import METHODS, PAPERS_METHOD, require_method
from hae.methods.analogy.guides import AnalogyConfig
from hae.methods.auto.calibration import AutoConfig
from hae.methods.geodesic.importing.origin import Origin
from hae.methods.geodesic.report import ReportConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.methods.geodesic.training.psp import PspConfig
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config
from hae.methods.warp.training import WarpConfig
from hae.metrics.calibration import CalibrateConfig
from hae.metrics.classifier import ClassifyConfig
from hae.metrics.protocol import MetricsConfig
from hae.metrics.references import GenerateConfig


@dataclass(frozen=True)
class Recipe:
    """One section for each stage.

    Args:
        seed: Seeds the class split, the weights, the batches and the samples.
        methods: The methods to train, such as [warp].
        origin: The checkpoint or model that it starts from, if any.
    """

    seed: int = 0
    data: DataConfig = field(default_factory=DataConfig)
    stylegan2: StyleGan2Config = field(default_factory=StyleGan2Config)
    psp: PspConfig = field(default_factory=PspConfig)
    hae: HaeConfig = field(default_factory=HaeConfig)
    warp: WarpConfig = field(default_factory=WarpConfig)
    calibrate: CalibrateConfig = field(default_factory=CalibrateConfig)
    generate: GenerateConfig = field(default_factory=GenerateConfig)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    classify: ClassifyConfig = field(default_factory=ClassifyConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    disentangle: DisentangleConfig = field(default_factory=DisentangleConfig)
    survey: SurveyConfig = field(default_factory=SurveyConfig)
    analogy: AnalogyConfig = field(default_factory=AnalogyConfig)
    auto: AutoConfig = field(default_factory=AutoConfig)
    methods: tuple[str, ...] = (PAPERS_METHOD,)
    origin: Origin | None = None

    def __post_init__(self) -> None:
        require_at_least(0, seed=self.seed)
        require(
            not (self.origin and self.origin.hae) or self.origin.hae == self.hae,
            "--from keeps the autoencoder as it is, so its settings cannot be varied: use --init to train it",
        )
        for name in self.methods:
            require_method(name, "each of methods")
        require(self.methods, "methods needs at least one name")
        require(
            self.generate.method in self.trained,
            f"generate.method is {self.generate.method}, which is not among the methods {list(self.trained)}",
        )
        require(
            not self.origin or PAPERS_METHOD in self.trained,
            f"--from and --init need {PAPERS_METHOD} among the methods",
        )
        for name in self.trained:
            METHODS[name].implementation().check(self)

    @property
    def trained(self) -> tuple[str, ...]:
        """The methods that the model holds, in the order in which they are built."""
        return tuple(name for name in METHODS if name in self.methods)

    def keeps(self, network: str) -> bool:
        """Whether the generator, the encoder or the autoencoder is imported, and not trained."""
        return self.origin is not None and network in self.origin.networks and not self.origin.tuned
