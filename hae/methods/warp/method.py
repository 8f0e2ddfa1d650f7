"""Edit a reference as the seen images nearest to it in the ball differ from other images of their class."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from hae import ball
from hae.data.images import quantise, to_signed
from hae.data.photos import Photo, resize
from hae.data.same_class import SameClassSampler
from hae.edits.fields import Field, apply_field, unchanged
from hae.edits.keep import Calibration, strength_of
from hae.edits.method import Method, Neighbourhood, Options, Weights, in_turn
from hae.edits.subjects import Subject, checked
from hae.methods.warp.networks import ErrorPredictor, WarpDecoder, Warped, WarpEncoder, WarpNetworkConfig, to_ball
from hae.seeding import stream

NEIGHBOURS = 16
CANDIDATES = 16
ERRORS = 1024
PIXELS_PER_BATCH = 1 << 17


@dataclass(frozen=True)
class WarpModelConfig:
    """What a model stores of `warp`. `classes` names the seen classes."""

    network: WarpNetworkConfig
    calibration: Calibration | None = None
    classes: tuple[str, ...] = ()


class Warp(Method):
    """Stored tensors fix the names `coder`, `painter` and `forecast`: the encoder, decoder and error predictor.

    Attributes:
        seen_codes: Of seen images, each of which has another of its class among them.
        seen_groups: Their classes. Mirrored images form classes of their own.
        errors: The predicted errors of edits within those classes, in rising order.
    """

    Config = WarpModelConfig
    seen_codes: Tensor
    seen_groups: Tensor
    errors: Tensor

    def __init__(self, config: WarpModelConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        network = config.network
        seen = len(weights["seen_codes"])
        self.side = config.network.side(resolution)
        self.coder = WarpEncoder(network, self.side)
        self.painter = WarpDecoder(network, self.side)
        self.forecast = ErrorPredictor(network)
        self.batch = max(PIXELS_PER_BATCH // self.side**2, 1)
        self.register_buffer("seen_codes", torch.zeros(seen, network.dim))
        self.register_buffer("seen_groups", torch.zeros(seen, dtype=torch.long))
        self.register_buffer("errors", torch.zeros(ERRORS))

    @torch.no_grad()
    def store_seen(self, codes: Tensor, groups: Tensor) -> None:
        draw = stream("errors")
        starts = torch.randint(len(codes), (ERRORS,), generator=draw)
        self.seen_codes.copy_(codes)
        self.seen_groups.copy_(groups)
        edits = self.seen_codes[SameClassSampler(groups).of(starts, draw)] - self.seen_codes[starts]
        self.errors.copy_(self.forecast(self.seen_codes[starts], edits).sort().values)

    def _read(self, pixels: Tensor) -> Tensor:
        return to_signed(resize(pixels, self.side, self.side).to(self.errors.device))

    @cached_property
    def _seen(self) -> tuple[Tensor, Tensor, SameClassSampler]:
        """The seen images' points on the hyperboloid, as sinh(radius) · direction and cosh(radius). Their classes."""
        codes = self.seen_codes.cpu().double()
        radii = codes.norm(dim=1)
        return F.normalize(codes) * radii.sinh()[:, None], radii.cosh(), SameClassSampler(self.seen_groups.cpu())

    def codes(self, pixels: Tensor) -> Tensor:
        """The images' codes [N, dim], on the networks' device."""
        return torch.cat([self.coder(self._read(part)) for part in pixels.split(self.batch)])

    def points(self, pixels: Tensor) -> Tensor:
        return to_ball(self.codes(pixels).cpu())

    def neighbours(self, code: Tensor) -> Tensor:
        """The indices of the `seen_codes` nearest to a code [dim], by the ball's distance."""
        code = code.cpu().double()
        points, heights, _ = self._seen
        radius = max(float(code.norm()), 1e-9)
        # By the law of cosines, this is cosh(distance) / cosh(radius).
        distances = torch.addmv(heights, points, code, alpha=-math.tanh(radius) / radius)
        return distances.topk(min(NEIGHBOURS, len(distances)), largest=False).indices

    def strength(self, options: Options) -> float:
        return strength_of(options, self.config.calibration)

    def edits(self, code: Tensor, n: int, strength: float, draw: torch.Generator) -> Tensor:
        """Edits [n, dim] for a code [dim]: each leads from one of its neighbours to another image of that one's class.

        The strength scales them. Below 1 it also skips those with the highest predicted error, keeping the share
        strength² of all. So a reference that shows little, such as a face in the dark, is changed less.
        """
        near = self.neighbours(code)
        starts = near[torch.randint(len(near), (n, CANDIDATES), generator=draw)]
        candidates = self.seen_codes[self._seen[2].of(starts, draw)] - self.seen_codes[starts]
        limit = self.errors[round(min(strength, 1) ** 2 * (ERRORS - 1))]
        # The first within the limit, else the nearest to it.
        chosen = (self.forecast(code, candidates) - limit).clamp_min(0).argmin(1)
        return strength * candidates[torch.arange(n), chosen]

    def _warped(self, photo: Photo, code: Tensor, edits: Tensor) -> Iterator[Warped]:
        image = self._read(photo.pixels)
        for part in edits.split(self.batch):
            yield self.painter(image, code, part, photo.extent)

    def _is_native(self, photo: Photo) -> bool:
        return photo.frame is None and photo.pixels.shape[-1] == self.side

    def edited(self, photo: Photo, edits: Tensor) -> Iterator[Tensor]:
        """The photo under each edit [N, dim]."""
        for warped in self._warped(photo, self.codes(photo.pixels), edits):
            if self._is_native(photo):
                yield from quantise(warped.images).cpu()
            else:
                yield from (apply_field(field, photo.source) for field in warped.fields(photo.extent))

    def fields(
        self, photo: Photo, n: int, draw: torch.Generator, options: Options, boxes: bool = False
    ) -> Iterable[Field]:
        """No edit is a mirror image, whatever `mirror` says."""
        strength = self.strength(options)
        if not strength:
            return [unchanged()] * n
        code = self.codes(photo.pixels)

        def make(count: int, share: float, generator: torch.Generator) -> Iterator[Field]:
            edits = self.edits(code[0], count, share * strength, generator)
            return (field for warped in self._warped(photo, code, edits) for field in warped.fields(photo.extent))

        return checked(make, n, Subject.of(photo), draw)

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        """Squares of the networks' own size come straight from the decoder, in batches, and are not checked."""
        strength = self.strength(options)

        def outputs(place: int, count: int) -> Iterable[Tensor]:
            photo = photos[place]
            if strength and self._is_native(photo):
                return self.edited(photo, self.edits(self.codes(photo.pixels)[0], count, strength, draw))
            return (apply_field(field, photo.source) for field in self.fields(photo, count, draw, options))

        return in_turn(len(photos), n, outputs)

    def transfer(self, photo: Photo, start: Photo, end: Photo, strength: float, options: Options) -> Tensor:
        return next(self.edited(photo, strength * self.codes(torch.cat([start.pixels, end.pixels])).diff(dim=0)))

    def interpolate(self, start: Photo, end: Photo, count: int, options: Options) -> Iterable[Tensor]:
        """Both ends are warped to each point of the geodesic between their codes, and cross-faded."""
        codes = self.codes(torch.cat([start.pixels, end.pixels]))
        shares = torch.linspace(0, 1, count)
        points = to_ball(codes.cpu().double())
        path = 2 * ball.log0(ball.geodesic(points[0], points[1], shares[:, None].double())).float().to(codes.device)
        frames = zip(
            self.edited(start, path - codes[0]),
            self.edited(end.stretched_to(start), path - codes[1]),
            shares,
            strict=True,
        )
        return (torch.lerp(first.float(), second.float(), share).round().byte() for first, second, share in frames)

    def relatives(self, photo: Photo, n: int, seed: int, parent_radius: float, options: Options) -> Iterable[Tensor]:
        draw = stream(seed, "relatives", photo.pixels.numpy().tobytes())
        strength = self.strength(options)
        code = self.codes(photo.pixels)
        far = self.seen_codes[torch.randint(len(self.seen_codes), (n,), generator=draw)]
        turned = code.norm() * ball.turn(code, far, ball.relatives_angle(parent_radius))
        edits = torch.cat([self.edits(relative, 1, strength, draw) for relative in turned])
        return self.edited(photo, turned - code + edits)

    def neighbourhood(self, photo: Photo) -> Neighbourhood:
        nearest = self.neighbours(self.codes(photo.pixels)[0])
        names = self.config.classes
        labels = (self.seen_groups.cpu()[nearest] // 2).tolist()
        classes = [names[label] if label < len(names) else f"Class {label}" for label in labels]
        return Neighbourhood(to_ball(self.seen_codes.cpu()), nearest, True, classes=classes)
