"""A model's settings, and their form in config.json. docs/architecture.md describes each version."""

from dataclasses import asdict, dataclass, field
from typing import Any

from hae import legacy
from hae.configs import build
from hae.data.sizes import Size, as_size
from hae.data.source_config import Fit, Range, require_fit, require_range
from hae.errors import require, require_between
from hae.methods import METHODS, require_method

MODEL_FORMAT = 3


@dataclass(frozen=True)
class ModelConfig:
    """What config.json holds.

    `methods` has the config of each method. `method`, `options` and `size` are the defaults of `generate`.

    `fit` and `range` say how training read its images.
    """

    resolution: int
    methods: dict[str, Any]
    method: str
    options: dict[str, float] = field(default_factory=dict)
    fit: Fit = "crop"
    size: Size = "resolution"
    range: Range | None = None

    def __post_init__(self) -> None:
        require(self.method in self.methods, f"a model must hold its default method, {self.method!r}")
        require_between(4, 4096, resolution=self.resolution)
        require_range(self.range)
        require_fit(self.fit)
        as_size(self.size)


def to_json(config: ModelConfig) -> dict[str, Any]:
    """Every setting is spelled out, so that no later default can change what the file means."""
    return {"format": MODEL_FORMAT} | asdict(config)


def from_json(stored: dict[str, Any], version: int) -> ModelConfig:
    values = legacy.upgrade_model(stored, version)
    for name in values["methods"]:
        require_method(name, "each method of a model")
    values["methods"] = {
        name: build(declaration.implementation.method.Config, values["methods"][name], f"{name}.")
        for name, declaration in METHODS.items()
        if name in values["methods"]
    }
    if values["range"] is not None:
        values["range"] = tuple(values["range"])
    return ModelConfig(**values)
