"""The `generate` section. Each option that a method declares is one of its settings."""

from dataclasses import dataclass, make_dataclass
from typing import Any, Literal

from hae.data.sizes import as_size
from hae.edits.options import Edit, Option
from hae.errors import require
from hae.methods import PAPERS_METHOD, checked_edit, declared_options, require_method, taking
from hae.methods.geodesic import require_radius
from hae.metrics.references import ReferencesConfig


def _type_of(option: Option) -> Any:
    kind: Any = Literal[option.choices] if option.choices else option.kind
    return kind | None if option.default is None else kind


def _options_class() -> type:
    options = declared_options().values()
    described = (f"    {option.name}: For {' and '.join(taking(option.name))}. {option.help}" for option in options)
    return make_dataclass(
        "DeclaredOptions",
        [(option.name, _type_of(option), option.default) for option in options],
        namespace={"__doc__": "\n".join(["The methods' options.", "", "Args:", *described])},
        frozen=True,
        kw_only=True,
    )


DeclaredOptions: Any = _options_class()


@dataclass(frozen=True)
class GenerateConfig(DeclaredOptions, ReferencesConfig):
    """The model's defaults, and the samples that are drawn with them.

    Args:
        method: The default one, which must be among the methods.
        radii: The radii that the report shows side by side.
        size: Of the model's outputs: `original`, the shorter side in pixels, or the square of data.resolution.
            Scores are always measured on that square.
    """

    method: str = PAPERS_METHOD
    radii: tuple[float, ...] = (6.21, 5.5, 5.0, 4.5)
    size: int | str = "resolution"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_method(self.method)
        as_size(self.size)
        for name, value in self.options.items():
            declared_options()[name].checked(value)
        require(self.radii, "radii needs at least one value")
        for radius in self.radii:
            require_radius(radius, "radii")

    @property
    def options(self) -> dict[str, Any]:
        """The options that are set."""
        values = {name: getattr(self, name) for name in declared_options()}
        return {name: value for name, value in values.items() if value is not None}

    def edit(self, method: str | None = None) -> Edit:
        return checked_edit(method or self.method, {}, self.options)
