"""Redraw a guide's layout from the reference's own pixels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hae.compute import Compute
from hae.data.images import to_signed
from hae.data.mirroring import may_mirror
from hae.data.photos import Photo, resize
from hae.methods.analogy.features import (
    DIM,
    GRID,
    WIDTH,
    FeatureNetwork,
    compact,
    feature_network,
    grid_shape,
    principal_axes,
    second_moments,
)
from hae.methods.analogy.grids import similarity, uniform
from hae.methods.analogy.guides import GUIDES_PER_BATCH, NEAREST, fit_guides, guides_of, own_guides, seen_guides
from hae.methods.analogy.seams import FINE, compose
from hae.methods.analogy.search import LATTICE, align, search
from hae.methods.base import Method, Options, Weights, in_turn
from hae.methods.calibration import Calibration
from hae.methods.fields import Field, apply_field, unchanged

if TYPE_CHECKING:
    from hae.bench.workloads import BenchSetup
    from hae.data.dataset import Dataset
    from hae.figures.sections import Section
    from hae.recipes.recipe import Recipe

BATCH, POSES, POOLED, FEWEST_GUIDES = 8, 6, 3, 8
LARGEST_TURN, LARGEST_LOG_ZOOM, ZOOM_BIAS, POSE_SPREAD = 0.35, 0.25, -0.1, 0.5


@dataclass(frozen=True)
class AnalogyModelConfig:
    """`mirror` says whether a mirrored image keeps its class. With no `guides`, the reference guides itself."""

    guides: int
    mirror: bool
    calibration: Calibration | None = None


@dataclass(frozen=True)
class _Reference:
    frame: Tensor
    colours: Tensor
    features: Tensor
    descriptor: Tensor


class Analogy(Method):
    """`guides`, `descriptors` and `axes` are those of `fit_guides`."""

    Config = AnalogyModelConfig
    guides: Tensor
    descriptors: Tensor
    axes: Tensor

    def __init__(self, config: AnalogyModelConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        self.network = FeatureNetwork()
        if config.guides:
            self.register_buffer("guides", torch.empty(config.guides, DIM, GRID, GRID, dtype=torch.half))
            self.register_buffer("descriptors", torch.empty(config.guides, WIDTH))
            self.register_buffer("axes", torch.empty(DIM, WIDTH))

    def strength(self, options: Options) -> float:
        """With no calibration, `keep` only scales the edit: 1 gives a copy, 0.9 strength 1, and 0 twice that."""
        if "strength" in options:
            return options["strength"]
        curve, keep = self.config.calibration, options["keep"]
        return curve.strength(keep) if curve else (10 * (1 - keep)) ** 0.3

    def least_keep(self) -> float:
        return self.config.calibration.retentions[-1] if self.config.calibration else 0.0

    def _read(self, photo: Photo) -> _Reference:
        frame = photo.source
        shape = grid_shape(*frame.shape[2:])
        # The square is the same for every size of output, and so is the edit, where that square is sharp enough.
        view = photo.pixels if self.resolution >= FINE * GRID else photo.unedited[None]
        features, descriptor = self.network(view, shape)
        colours = to_signed(resize(view, *(FINE * side for side in shape))[0].to(features.device))
        return _Reference(frame, colours, features, descriptor[0])

    def _fields(self, pool: Sequence[_Reference], n: int, options: Options, draw: torch.Generator) -> Iterator[Field]:
        """For the first of the references, with patches from all."""
        first, strength, device = pool[0], self.strength(options), pool[0].features.device
        mirror = bool(options.get("mirror", self.config.mirror))
        axes = self.axes if self.config.guides else principal_axes(second_moments(first.features)).to(device)
        features, colours = [compact(each.features, axes)[0] for each in pool], [each.colours for each in pool]
        for count in map(len, torch.arange(n).split(BATCH)):
            turn, zoom = strength * (uniform(draw, 2, count, 1) + POSE_SPREAD * uniform(draw, 2, count, POSES))
            mirrored = (torch.arange(POSES) % 2 * mirror).expand(count, -1)
            poses = similarity(LARGEST_TURN * turn, LARGEST_LOG_ZOOM * zoom + ZOOM_BIAS * strength, mirrored).to(device)
            if self.config.guides:
                guides = seen_guides(self.guides, self.descriptors @ first.descriptor, features[0], count, mirror, draw)
                guides = torch.lerp(features[0], guides, min(strength, 1))
            else:
                guides, poses[:, :2] = own_guides(features[0], features[-1], count, mirror, strength, draw)
            matches = search(guides, features, poses, uniform(draw, count, LATTICE**2, 2).to(device))
            align(matches, guides, features)
            yield from compose(matches, guides, features, colours)

    def fields(
        self, photo: Photo, n: int, draw: torch.Generator, options: Options, boxes: bool = False
    ) -> Iterable[Field] | None:
        if boxes:
            return None
        return self._fields([self._read(photo)], n, options, draw) if self.strength(options) else [unchanged()] * n

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        """Each reference's outputs also take patches from the next two."""
        if not self.strength(options):
            return (photos[index % len(photos)].unedited for index in range(n))
        references = [self._read(photo) for photo in photos[: n + POOLED - 1]]

        def outputs(first: int, count: int) -> Iterable[Tensor]:
            pool = (references[first:] + references[:first])[:POOLED]
            frames = [each.frame for each in pool]
            return (apply_field(field, *frames) for field in self._fields(pool, count, options, draw))

        return in_turn(len(photos), n, outputs)

    def guided_by(self, read: Callable[[], Tensor]) -> "Analogy | None":
        if self.config.guides or len(pixels := read()) < FEWEST_GUIDES:
            return None
        mirror = may_mirror(pixels.__getitem__, torch.arange(len(pixels)), 0)
        guided = Analogy(AnalogyModelConfig(len(pixels), mirror), self.resolution, {})
        guided.load_state_dict(stored_weights(self.network, guides_of(self.network, pixels.split(GUIDES_PER_BATCH))))
        Compute(next(self.parameters()).device).place(guided.eval().requires_grad_(False))
        return guided

    def sections(self, data: "Dataset", recipe: "Recipe", findings: Mapping[str, Any]) -> list["Section"]:
        from hae.methods.strengths import strength_section

        return [strength_section(self, data, recipe, findings)]

    @classmethod
    def untrained(cls, setup: "BenchSetup") -> tuple[AnalogyModelConfig, Weights]:
        network = feature_network(setup.weights("resnet18"))
        weights = stored_weights(network, fit_guides(network, setup.data, NEAREST, 0))
        return AnalogyModelConfig(NEAREST, True, Calibration((1.0,), (1.0,), 1.0)), weights


def stored_weights(network: FeatureNetwork, guides: Weights) -> Weights:
    return {f"network.{key}": value.cpu() for key, value in network.state_dict().items()} | guides
