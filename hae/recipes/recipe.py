"""Every setting that affects a result."""

from dataclasses import dataclass, field, make_dataclass
from typing import Any, get_type_hints

from hae.configs import part_of
from hae.data.dataset import DataConfig
from hae.errors import require, require_at_least
from hae.figures.config import ReportConfig
from hae.geometry.config import SurveyConfig
from hae.geometry.disentangling.training import DisentangleConfig
from hae.iterables import by_unique_name
from hae.methods import METHODS, PAPERS_METHOD, require_method
from hae.methods.geodesic.importing.origin import Origin
from hae.methods.implementation import ConfiguredMethod
from hae.metrics.calibration import CalibrateConfig
from hae.metrics.classifier import ClassifyConfig
from hae.metrics.protocol import MetricsConfig
from hae.recipes.generate import GenerateConfig


def _method_sections() -> type:
    declared: list[tuple[str, type]] = []
    for declaration in METHODS.values():
        types = get_type_hints(declaration.implementation.settings)
        declared += [(name, types[name]) for name in declaration.implementation.sections]
    sections = by_unique_name(declared, "sections")
    fields = [(name, kind, field(default_factory=kind)) for name, kind in sections.items()]
    return make_dataclass("MethodSections", fields, frozen=True, kw_only=True)


MethodSections: Any = _method_sections()


@dataclass(frozen=True, kw_only=True)
class Recipe(MethodSections):
    """The sections that all methods share, and those that each declares.

    Args:
        seed: Seeds the class split, the weights, the batches and the samples.
        methods: The methods to train, such as [warp].
        origin: The checkpoint or model that it starts from, if any.
    """

    seed: int = 0
    methods: tuple[str, ...] = (PAPERS_METHOD,)
    data: DataConfig = field(default_factory=DataConfig)
    calibrate: CalibrateConfig = field(default_factory=CalibrateConfig)
    generate: GenerateConfig = field(default_factory=GenerateConfig)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    classify: ClassifyConfig = field(default_factory=ClassifyConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    disentangle: DisentangleConfig = field(default_factory=DisentangleConfig)
    survey: SurveyConfig = field(default_factory=SurveyConfig)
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
            not self.origin or {PAPERS_METHOD, *self.origin.networks} & set(self.trained),
            f"--from and --init need {PAPERS_METHOD} among the methods",
        )
        for name in self.trained:
            self._configured(name)  # A method's settings check themselves.

    def _configured(self, name: str) -> ConfiguredMethod:
        implementation = METHODS[name].implementation
        return ConfiguredMethod(implementation, part_of(self, implementation.settings))

    @property
    def trained(self) -> tuple[str, ...]:
        """The methods that the model holds, in the order in which they are built."""
        return tuple(name for name in METHODS if name in self.methods)

    @property
    def model(self) -> dict[str, ConfiguredMethod]:
        """Those methods with their settings, for a stage that loads the model."""
        return {name: self._configured(name) for name in self.trained}

    @property
    def mixable(self) -> dict[str, ConfiguredMethod]:
        """Those of them that edit pixels, for a mixture."""
        return {name: self._configured(name) for name in self.trained if METHODS[name].implementation.mixable}

    @property
    def drawing(self) -> dict[str, ConfiguredMethod]:
        """Those of them that draw new images for a mixture."""
        return {name: self._configured(name) for name in self.trained if METHODS[name].implementation.drawings}
