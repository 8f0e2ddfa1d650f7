"""What the page's controls ask for, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hae.data.sizes import Size
from hae.edits.method import LatentSpace, latent_space
from hae.edits.options import Edit, Option, value_in_words
from hae.errors import require
from hae.explorer.controls import offered_options
from hae.explorer.uploads import Upload
from hae.methods import checked_edit
from hae.model import Model

RESULTS = 12
# A browser rounds any larger whole number.
LARGEST_SEED = 2**53 - 1


def interpolating_methods(model: Model) -> list[str]:
    return [name for name in model.methods if isinstance(model.method(name), LatentSpace)]


@dataclass(frozen=True)
class Request:
    """New images of `photo`, or, if it is `interpolating`, the frames from `photo` to `second`."""

    model: Model
    photo: Upload | None
    second: Upload | None
    interpolating: bool
    edit: Edit
    size: Size
    seed: int

    def __post_init__(self) -> None:
        method = self.edit.method
        can_interpolate = method in interpolating_methods(self.model)
        require(can_interpolate or not self.interpolating, f"{method} cannot interpolate: choose another method")
        is_whole = isinstance(self.seed, int) and abs(self.seed) <= LARGEST_SEED
        require(is_whole or self.interpolating, "the seed must be a whole number of at most 15 digits")

    @property
    def uploads(self) -> list[Upload]:
        """The photos that the outputs come from. Empty while one of them is missing."""
        needed = [self.photo, self.second] if self.interpolating else [self.photo]
        present = [upload for upload in needed if upload]
        return present if len(present) == len(needed) else []

    @property
    def offered(self) -> list[Option]:
        return offered_options(self.model, self.edit.method, self.interpolating)

    @property
    def stem(self) -> str:
        """The downloads' name, which holds all that their images depend on."""
        words = ["-to-".join(upload.stem for upload in self.uploads), self.edit.method]
        for option in self.offered:
            if option.name in self.edit.options:
                words.append(option.name + value_in_words(self.edit.options[option.name]))
        if not self.interpolating:
            words.append(f"seed{self.seed}")
        sizes = {"original": "original", "resolution": f"square{self.model.resolution}"}
        words.append(sizes.get(str(self.size), f"{self.size}px"))
        return "-".join(words)

    def outputs(self, size: Size) -> Iterable[Tensor]:
        photos = [upload.at(size) for upload in self.uploads]
        if self.interpolating:
            space = latent_space(self.model.method(self.edit.method), "interpolate")
            return space.interpolate(photos[0], photos[1], RESULTS, self.edit.options)
        return self.model.sample(photos, RESULTS, self.seed, self.edit)


def edit_from(model: Model, method: str, values: Mapping[str, Any], interpolating: bool) -> Edit:
    """The edit that the controls' `values` stand for. It raises for one that is empty or not allowed."""
    stored = model.edit(method).options
    given = {}
    for option in offered_options(model, method, interpolating):
        value = values[option.name]
        require(value is not None, f"{option.name} needs a value")
        if option.name in stored or value is False:
            given[option.name] = value
    return checked_edit(method, given, stored)
