"""Make each output by one edit of a mixture, and mirror half of them if the data allows it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hae.data.photos import Photo
from hae.edits.fields import Field, apply_field, unchanged
from hae.edits.keep import USUAL_KEEP, keep_scale
from hae.edits.method import Method, Options, PixelEditor, Weights, in_turn
from hae.edits.subjects import Subject, checked, redraws
from hae.errors import require, require_between
from hae.methods.auto.crops import crop, exposed, turn
from hae.methods.auto.mixture import CROPS, EXPOSURE, TURN, UPSIDE_DOWN, Component, Drawing, allot, shares_at

# Of the crop that a new exposure comes with.
GENTLE_CROP = 0.5
TONE_CHANGES = 256


@dataclass(frozen=True)
class AutoModelConfig:
    """Each of `mixtures` has a share for each of `components`. `retentions` are theirs, in rising order.

    With `mirror`, half of the outputs are mirrored left to right. `drawn` is the share of drawings with which
    a classifier was most accurate, and `drawing_shares` divides it among `drawings`.
    """

    components: tuple[Component, ...]
    mixtures: tuple[tuple[float, ...], ...]
    retentions: tuple[float, ...]
    mirror: bool
    drawings: tuple[Drawing, ...] = ()
    drawing_shares: tuple[float, ...] = ()
    drawn: float = 0.0

    def __post_init__(self) -> None:
        fitting = all(len(each) == len(self.components) and min(each) >= 0 < sum(each) for each in self.mixtures)
        require(fitting and len(self.mixtures) == len(self.retentions), "mixtures must fit components and retentions")
        require(len(self.drawings) == len(self.drawing_shares), "drawing_shares must fit drawings")
        require_between(0, 1, drawn=self.drawn)


class Auto(Method):
    """`tone_changes` [N, 2] are differences of `tones` between seen images of one class."""

    Config = AutoModelConfig
    tone_changes: Tensor

    def __init__(self, config: AutoModelConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        self.register_buffer("tone_changes", torch.empty(TONE_CHANGES, 2))

    def link(self, methods: Mapping[str, Method]) -> None:
        for name, _ in (*self.config.components, *self.config.drawings):
            require(name in (*CROPS, *methods), f"auto mixes {name}, which this model lacks")
        self._others = {name: method for name, method in methods.items() if isinstance(method, PixelEditor)}
        self._drawers = {name: methods[name] for name, _ in self.config.drawings}

    @property
    def best_drawn_share(self) -> float:
        return self.config.drawn

    def _cropped(self, name: str, strength: float, photo: Photo, n: int, draw: torch.Generator) -> list[Field]:
        if name == EXPOSURE:
            changes = strength * self.tone_changes.cpu()[torch.randint(TONE_CHANGES, (n,), generator=draw)]
            return [exposed(crop(GENTLE_CROP * min(strength, 1), draw), photo.pixels, change) for change in changes]
        if name == TURN:
            return [turn(strength, photo.extent, draw) for _ in range(n)]
        crops = [crop(strength, draw) for _ in range(n)]
        return [field.flipped(-2) for field in crops] if name == UPSIDE_DOWN else crops

    def component_fields(
        self, component: Component, photo: Photo, n: int, draw: torch.Generator, mirror: bool, boxes: bool = False
    ) -> Iterable[Field]:
        """Before the mixture's own mirroring. Each shows the photo's subject."""
        name, strength = component
        if name not in CROPS:
            return self._others[name].fields(photo, n, draw, {"strength": strength, "mirror": mirror}, boxes)

        def make(count: int, share: float, generator: torch.Generator) -> list[Field]:
            return self._cropped(name, share * strength, photo, count, generator)

        return checked(make, n, Subject.of(photo), draw)

    def _mixture(self, options: Options) -> tuple[Tensor, float]:
        """The shares, and a factor on the strength of every edit."""
        mixtures = self.config.mixtures
        retentions = self.config.retentions
        if "strength" in options:
            return shares_at(mixtures, retentions, USUAL_KEEP), options["strength"]
        return shares_at(mixtures, retentions, options["keep"]), keep_scale(options["keep"], retentions[0])

    def fields(
        self, photo: Photo, n: int, draw: torch.Generator, options: Options, boxes: bool = False
    ) -> Iterator[Field]:
        shares, scale = self._mixture(options)
        if not scale:
            yield from [unchanged()] * n
            return
        allowed = options.get("mirror", True)
        mirror = allowed and self.config.mirror
        # A mirror image cannot be made gentler, so a gentler mixture has fewer of them.
        flip_share = min(scale, 1.0) if allowed else 0.0
        mirrored_share = flip_share / 2 if mirror else 0.0
        chosen = allot(shares, n, draw).tolist()
        mirrored = allot(torch.tensor([1 - mirrored_share, mirrored_share]), n, draw).tolist()
        upright = allot(torch.tensor([flip_share, 1 - flip_share]), n, redraws(draw)).tolist()

        names = [name for name, _ in self.config.components] + [None]
        made = {len(self.config.components): iter([unchanged()] * n)}
        for place in sorted(set(chosen) - set(made)):
            name, strength = self.config.components[place]
            fields = self.component_fields((name, scale * strength), photo, chosen.count(place), draw, mirror, boxes)
            made[place] = iter(fields)
        for place, is_mirrored, is_upright in zip(chosen, mirrored, upright, strict=True):
            field = next(made[place])
            if names[place] == UPSIDE_DOWN and is_upright:
                field = field.flipped(-2)
            yield field.flipped(-1) if is_mirrored else field

    def _edited(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterator[Tensor]:
        def outputs(place: int, count: int) -> Iterable[Tensor]:
            photo = photos[place]
            return (apply_field(field, photo.source) for field in self.fields(photo, count, draw, options))

        return in_turn(len(photos), n, outputs)

    def _with_drawings(self, photo: Photo, n: int, draw: torch.Generator, options: Options) -> Iterator[Tensor]:
        drawn = options["drawn"]
        shares = torch.tensor([1 - drawn, *(drawn * share for share in self.config.drawing_shares)])
        chosen = allot(shares, n, draw).tolist()
        made = [self._edited([photo], chosen.count(0), draw, options)]
        for place, (name, drawing_options) in enumerate(self.config.drawings, 1):
            made.append(iter(self._drawers[name].generate([photo], chosen.count(place), draw, drawing_options)))
        return (next(made[place]) for place in chosen)

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        if not options.get("drawn"):
            return self._edited(photos, n, draw, options)
        require(self.config.drawings, "drawn needs a model whose auto mixes in diffusion, as --preset photos-gpu gives")
        return in_turn(len(photos), n, lambda place, count: self._with_drawings(photos[place], count, draw, options))
