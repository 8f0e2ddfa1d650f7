"""Redraw a guide's layout from the reference's own pixels. With no guides, move the reference's subject."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from hae.data.images import to_signed
from hae.data.mirroring import may_mirror
from hae.data.photos import Photo, resize
from hae.edits.fields import Field, apply_field, unchanged
from hae.edits.keep import Calibration, strength_of
from hae.edits.method import Method, Options, Weights, in_turn
from hae.edits.subjects import Standard, Subject, redraws
from hae.iterables import batched
from hae.methods.analogy.features import DIM, GRID, WIDTH, FeatureNetwork, compact, grid_shape
from hae.methods.analogy.grids import similarity, some, uniform
from hae.methods.analogy.guides import seen_guides
from hae.methods.analogy.moves import Mover
from hae.methods.analogy.seams import FINE, compose
from hae.methods.analogy.search import LATTICE, align, search
from hae.methods.analogy.variation import Variation, measure_variation

BATCH = 8
POSES = 6
POOLED = 3
FEWEST_MEASURED = 8
LARGEST_TURN = 0.35
LARGEST_LOG_ZOOM = 0.25
ZOOM_BIAS = -0.1
POSE_SPREAD = 0.5
# At strength 1, the share of unguided outputs that show two subjects, where those fit apart.
PAIRED = 0.3
# What a guided output must keep of a supple subject. A flower may get more petals.
REARRANGED = Standard(of_small=0.7, of_texture=0.3, repeated=0.5)


@dataclass(frozen=True)
class AnalogyModelConfig:
    """What a model stores of `analogy`.

    `mirror` says whether a mirrored image keeps its class. `variation` shapes the edits that use no guide.
    """

    guides: int
    mirror: bool
    calibration: Calibration | None = None
    variation: Variation | None = None


@dataclass(frozen=True)
class _Maps:
    """A reference, as the patch search sees it."""

    colours: Tensor
    features: Tensor
    descriptor: Tensor


@dataclass(frozen=True)
class _Reference:
    frame: Tensor
    mover: Mover
    maps: _Maps | None


class Analogy(Method):
    """The method that rearranges a photo's own patches, after a seen image's layout or with no guide.

    `guides`, `descriptors` and `axes` are those of `fit_guides`. With no guides, `axes` is empty.
    """

    Config = AnalogyModelConfig
    guides: Tensor
    descriptors: Tensor
    axes: Tensor

    def __init__(self, config: AnalogyModelConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        self.register_buffer("axes", torch.empty(DIM if config.guides else 0, WIDTH))
        if config.guides:
            self.network = FeatureNetwork()
            self.register_buffer("guides", torch.empty(config.guides, DIM, GRID, GRID, dtype=torch.half))
            self.register_buffer("descriptors", torch.empty(config.guides, WIDTH))

    def strength(self, options: Options) -> float:
        return strength_of(options, self.config.calibration)

    def _maps(self, photos: Sequence[Photo]) -> Iterator[_Maps]:
        """Neighbours of one size go through the network together."""
        for size, alike in groupby(photos, lambda photo: photo.source.shape[2:]):
            shape = grid_shape(*size)
            for batch in batched(alike, BATCH):
                # The square is the same for every size of output, and so is the edit, where it is sharp enough.
                is_sharp = self.resolution >= FINE * GRID
                views = torch.cat([photo.pixels if is_sharp else photo.unedited[None] for photo in batch])
                features, descriptors = self.network(views, shape)
                colours = to_signed(resize(views, *(FINE * side for side in shape)).to(features.device))
                yield from map(_Maps, colours, compact(features, self.axes), descriptors)

    def _read(self, photos: Sequence[Photo], guided: bool) -> list[_Reference]:
        variation = self.config.variation or Variation()
        maps = self._maps(photos) if guided else [None] * len(photos)
        return [
            _Reference(photo.source, Mover(Subject.of(photo), variation), photo_maps)
            for photo, photo_maps in zip(photos, maps, strict=True)
        ]

    def _unguided(
        self, pool: Sequence[_Reference], n: int, strength: float, mirror: bool, draw: torch.Generator, boxes: bool
    ) -> Iterator[Field]:
        mover = pool[0].mover
        # Pairs and mirror images cannot be made gentler, so a gentler edit has fewer of them.
        share = min(strength, 1)
        paired = some(draw, n, 0 if boxes else PAIRED * share**2 * mover.variation.movement)
        mirrored = some(draw, n, share / 2 if mirror else 0)
        for is_paired, is_mirrored in zip(paired, mirrored, strict=True):
            pair = mover.pair(pool[-1].mover, len(pool) - 1, strength, draw) if is_paired else None
            field = pair or mover.single(strength, draw)
            field = field.flipped(-1) if is_mirrored else field
            yield field.to(self.axes.device)

    def _guided(
        self, pool: Sequence[_Reference], n: int, strength: float, mirror: bool, draw: torch.Generator
    ) -> list[Field]:
        """One batch of guided edits, not yet checked."""
        maps = [reference.maps for reference in pool if reference.maps]
        features = [mapped.features for mapped in maps]
        device = self.axes.device
        turn, zoom = strength * (uniform(draw, 2, n, 1) + POSE_SPREAD * uniform(draw, 2, n, POSES))
        mirrored = (torch.arange(POSES) % (2 if mirror else 1)).expand(n, -1)
        poses = similarity(LARGEST_TURN * turn, LARGEST_LOG_ZOOM * zoom + ZOOM_BIAS * strength, mirrored).to(device)
        guides = seen_guides(self.guides, self.descriptors @ maps[0].descriptor, features[0], n, mirror, draw)
        guides = torch.lerp(features[0], guides, min(strength, 1))
        matches = search(guides, features, poses, uniform(draw, n, LATTICE**2, 2).to(device))
        align(matches, guides, features)
        return compose(matches, guides, features, [mapped.colours for mapped in maps])

    def _checked(
        self, pool: Sequence[_Reference], n: int, strength: float, mirror: bool, draw: torch.Generator
    ) -> list[Field]:
        """One batch of checked edits. An output that fails its check is drawn again, in the end with no guide."""
        subject = pool[0].mover.subject
        is_rigid = subject.suppleness < 0.5

        def passes(field: Field) -> bool:
            return subject.is_in_one_piece(field) if is_rigid else subject.is_shown_by(field, REARRANGED)

        fields = self._guided(pool[:1] if is_rigid else pool, n, strength, mirror, draw)
        again = redraws(draw)
        failed = [place for place, field in enumerate(fields) if not passes(field)]
        # Another guide seldom suits a rigid subject any better.
        if failed and not is_rigid:
            for place, field in zip(failed, self._guided(pool, len(failed), strength, mirror, again), strict=True):
                fields[place] = field
            failed = [place for place in failed if not passes(fields[place])]
        for place, field in zip(failed, self._unguided(pool, len(failed), strength, mirror, again, False), strict=True):
            fields[place] = field
        return fields

    def _fields(
        self, pool: Sequence[_Reference], n: int, options: Options, draw: torch.Generator, boxes: bool = False
    ) -> Iterator[Field]:
        """Edits of the first of the references, with parts of the others."""
        strength = self.strength(options)
        mirror = self.config.mirror and options.get("mirror", True)
        if pool[0].maps is None:
            yield from self._unguided(pool, n, strength, mirror, draw, boxes)
            return
        for done in range(0, n, BATCH):
            yield from self._checked(pool, min(n - done, BATCH), strength, mirror, draw)

    def fields(
        self, photo: Photo, n: int, draw: torch.Generator, options: Options, boxes: bool = False
    ) -> Iterable[Field]:
        """A guide can split an object, so an edit that carries boxes uses none."""
        if not self.strength(options):
            return [unchanged()] * n
        pool = self._read([photo], guided=self.config.guides > 0 and not boxes)
        return self._fields(pool, n, options, draw, boxes)

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        """Each reference's outputs may also take parts of the next two."""
        if not self.strength(options):
            return (photos[index % len(photos)].unedited for index in range(n))
        references = self._read(photos[: n + POOLED - 1], guided=self.config.guides > 0)

        def outputs(first: int, count: int) -> Iterable[Tensor]:
            pool = (references[first:] + references[:first])[:POOLED]
            frames = [reference.frame for reference in pool]
            return (apply_field(field, *frames) for field in self._fields(pool, count, options, draw))

        return in_turn(len(photos), n, outputs)

    def guided_by(self, read: Callable[[], Tensor]) -> "Analogy | None":
        """The method, fitted to how some images vary. It takes no layout: another class's can leave the subject out."""
        if self.config.guides:
            return None
        pixels = read()
        if len(pixels) < FEWEST_MEASURED:
            return None
        mirror = may_mirror(pixels.__getitem__, torch.arange(len(pixels)), 0)
        config = replace(self.config, mirror=mirror, variation=measure_variation(pixels))
        return Analogy(config, self.resolution, {}).to(self.axes.device)


def unguided_weights() -> Weights:
    return {"axes": torch.empty(0, WIDTH)}


def stored_weights(network: FeatureNetwork, guides: Weights) -> Weights:
    return {f"network.{key}": value.cpu() for key, value in network.state_dict().items()} | guides
