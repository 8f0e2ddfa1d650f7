"""A model's settings, and their form in config.json. docs/formats.md describes each version."""

from dataclasses import dataclass, field
from typing import Any

from hae.configs import build, stored_values
from hae.data.depth import Range, require_range
from hae.data.images import Fit, require_fit
from hae.data.sizes import Size, as_size
from hae.errors import require, require_between
from hae.methods import METHODS, declared_options, require_method

MODEL_FORMAT = 3
# Formats 1 and 2 have each method's settings at the top level, under these names.
_FLAT = {
    "geodesic": {"generator": "generator", "encoder": "encoder", "autoencoder": "autoencoder"},
    "warp": {"warp": "network", "calibration": "calibration", "warp_classes": "classes"},
}
_FLAT_ORDER = ("resolution", *_FLAT["geodesic"], "sampling", "warp", "calibration", "fit", "warp_classes")


@dataclass(frozen=True)
class ModelConfig:
    """`methods` has the config of each method. `method`, `options` and `size` are the defaults of `generate`.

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


def needs_newest_format(config: ModelConfig) -> bool:
    flat = "geodesic" in config.methods and config.methods.keys() <= _FLAT.keys()
    shrunk = "warp" in config.methods and config.methods["warp"].network.resolution
    return bool(not flat or shrunk or config.size != "resolution" or config.range)


def to_json(config: ModelConfig) -> dict[str, Any]:
    """In the oldest format that can hold it, so that a model which needs nothing new keeps its bytes and digest."""
    methods = {name: stored_values(each) for name, each in config.methods.items()}
    if needs_newest_format(config):
        return {"format": 3} | vars(config) | {"methods": methods}
    options = {name: config.options.get(name, declared_options()[name].default) for name in ("radius", "step", "keep")}
    flat = {old: own[new] for name, own in methods.items() for old, new in _FLAT[name].items() if new in own}
    flat |= {"resolution": config.resolution} | ({} if config.fit == "crop" else {"fit": config.fit})
    flat["sampling"] = {"method": config.method} | {k: v for k, v in options.items() if (k, v) != ("keep", 0.9)}
    newer = {"warp", "fit"} & flat.keys() or "size" in flat["generator"] or None in flat.values()
    return {"format": 2 if newer else 1} | {name: flat[name] for name in _FLAT_ORDER if name in flat}


def from_json(values: dict[str, Any], version: int) -> ModelConfig:
    if version < 3:
        options = dict(values.pop("sampling"))
        methods = {
            name: {new: values.pop(old) for old, new in own.items() if old in values} for name, own in _FLAT.items()
        }
        values |= {"methods": {name: own for name, own in methods.items() if own}, "method": options.pop("method")}
        values["options"] = options
    for name in values["methods"]:
        require_method(name, "each method of a model")
    held = [name for name in METHODS if name in values["methods"]]
    values["methods"] = {
        name: build(METHODS[name].implementation().Config, values["methods"][name], f"{name}.") for name in held
    }
    values["range"] = values.get("range") and tuple(values["range"])
    return ModelConfig(**values)
