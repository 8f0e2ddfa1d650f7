"""The paper's three networks, and the edits between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hae import ball
from hae.data.images import quantise, to_signed
from hae.data.photos import Photo, as_photos
from hae.edits.method import Method, Neighbourhood, Options, Weights, reference_stream
from hae.errors import HaeError, require
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.perturbation import interpolate, perturb, shrink, turned, unshrunk
from hae.methods.geodesic.refinement import fitted_w_plus, refined, tuned_generator
from hae.seeding import stream

# A GPU needs a larger batch to be busy.
PIXELS_PER_BATCH = {"cpu": 1 << 19, "mps": 1 << 19, "cuda": 1 << 22}
NEAREST = 6


@dataclass(frozen=True)
class GeodesicConfig:
    """The three networks' configs. An imported model may lack the encoder and the autoencoder."""

    generator: GeneratorConfig
    encoder: EncoderConfig | None
    autoencoder: AutoencoderConfig | None


class Anchor(NamedTuple):
    """Where the edits of some references start.

    Attributes:
        generator: The model's own, or a copy that is tuned to the references.
        codes: [N, dim].
        shifts: [N, rows, width], from each decoded code to its refined W+. A decoded edit is shifted alike.
    """

    generator: Generator
    codes: Tensor
    shifts: Tensor


class MissingNetworkError(HaeError, AttributeError):
    """An AttributeError too, as torch asks `hasattr` before it adds a module."""


def _refining_steps(options: Options) -> int:
    """A model that was stored with no `refine` edits as the paper does."""
    return options.get("refine", 0)


class Geodesic(Method):
    """The paper's method. Its functions take and give CPU tensors. `seen_codes` are those that edits move towards."""

    Config = GeodesicConfig
    seen_codes: Tensor

    def __init__(self, config: GeodesicConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        self.generator = Generator(config.generator, resolution)
        rows = self.generator.rows
        width = self.generator.width
        if config.encoder:
            self.encoder = Encoder(config.encoder, resolution, rows, width)
        if config.autoencoder:
            self.autoencoder = Autoencoder(config.autoencoder, rows, width)
            self.register_buffer("seen_codes", torch.empty(len(weights["seen_codes"]), config.autoencoder.dim))

    def __getattr__(self, name: str) -> Any:
        optional = name in ("encoder", "autoencoder", "seen_codes", "hyperbolic")
        if optional and name not in self._modules and name not in self._buffers:
            raise MissingNetworkError(
                f"this model was imported without an {'encoder' if name == 'encoder' else 'autoencoder'}: "
                "train what it lacks with `python -m pipeline.run all --preset gpu --from CHECKPOINT --data SOURCE`"
            )
        return super().__getattr__(name)

    @property
    def device(self) -> torch.device:
        return self.generator.constant.device

    @property
    def hyperbolic(self) -> bool:
        return self.autoencoder.hyperbolic

    def _batch(self, side: int) -> int:
        """How many images of a size pass through a network together."""
        return max(PIXELS_PER_BATCH[self.device.type] // side**2, 1)

    @property
    def batch(self) -> int:
        return self._batch(self.resolution)

    @property
    def _drawn_batch(self) -> int:
        return self._batch(self.generator.size)

    def accept_codes(self, z: Tensor, name: str = "z") -> Tensor:
        """A caller's codes [N, dim], checked, on the device."""
        return self._accept(z, self.seen_codes.shape[1:], name)

    def _accept(self, values: Tensor, shape: Sequence[int], name: str) -> Tensor:
        values = torch.as_tensor(values)
        require(
            values.shape[1:] == tuple(shape) and len(values),
            f"{name} must have shape [N, {', '.join(map(str, shape))}], not {list(values.shape)}",
        )
        return values.float().to(self.device)

    def invert(self, pixels: Tensor) -> Tensor:
        """The W+ of uint8 images."""
        return torch.cat([self.encoder(to_signed(part.to(self.device))).cpu() for part in pixels.split(self.batch)])

    def points(self, pixels: Tensor) -> Tensor:
        """The codes [N, dim] of uint8 images."""
        return self.autoencoder.encode(self.invert(pixels).to(self.device)).cpu()

    def decode(self, z: Tensor) -> Tensor:
        return self.autoencoder.decode(self.accept_codes(z)).cpu()

    def synthesize(self, w_plus: Tensor, pooled: bool = True, generator: Generator | None = None) -> Tensor:
        """The images of W+ as floats, at the model's resolution if `pooled`, and else at the generator's own size."""
        generator = generator or self.generator
        w_plus = self._accept(w_plus, (generator.rows, generator.width), "w_plus")
        parts = w_plus.split(self._drawn_batch)
        return torch.cat([(generator(part) if pooled else generator.draw(part)).cpu() for part in parts]).contiguous()

    def render_w_plus(self, w_plus: Tensor) -> Tensor:
        """The images of W+ in uint8."""
        return quantise(self.synthesize(w_plus))

    def inversions(self, pixels: Tensor) -> Tensor:
        return self.render_w_plus(self.invert(pixels))

    def render(self, z: Tensor) -> Tensor:
        """Codes [..., dim] to uint8 [..., 3, H, W]."""
        parts = z.reshape(-1, z.shape[-1]).split(self.batch)
        return torch.cat([self.render_w_plus(self.decode(part)) for part in parts]).unflatten(0, z.shape[:-1])

    def _anchor(self, photos: Sequence[Photo], steps: int = 0) -> Anchor:
        """With `steps`, the inversion is refined, and one generator is tuned to all of the photos."""
        pixels = torch.cat([photo.pixels for photo in photos])
        w_plus = self.invert(pixels).to(self.device)
        z = self.autoencoder.encode(w_plus).cpu()
        if not steps:
            return Anchor(self.generator, z, torch.zeros(w_plus.shape))
        refinement = refined(self.generator, w_plus, to_signed(pixels.to(self.device)), steps, self._drawn_batch)
        return Anchor(refinement.generator, z, refinement.w_plus.cpu() - self.decode(z))

    def _outputs(self, anchor: Anchor, z: Tensor, *photos: Photo) -> Iterator[Tensor]:
        """Edited codes, drawn for the photos in turn, and with the anchor's shifts in turn.

        For a whole frame, the generator's detail is not pooled away first.
        """
        turns = cycle(photos)
        pooled = photos[0].frame is None
        for rows in torch.arange(len(z)).split(self.batch if pooled else self._drawn_batch):
            w_plus = self.decode(z[rows]) + anchor.shifts[rows % len(anchor.shifts)]
            for drawn in quantise(self.synthesize(w_plus, pooled, anchor.generator)):
                yield next(turns).conform(drawn)

    def sample_partners(self, n: int, draw: torch.Generator) -> Tensor:
        """Codes of n random seen images."""
        require(
            len(self.seen_codes),
            "this model has no codes of seen classes, which edits move towards: "
            "make one that has with `hae import CHECKPOINT --data SEEN_CLASSES --out DIR`",
        )
        return self.seen_codes[torch.randint(len(self.seen_codes), (n,), generator=draw)].cpu()

    def _codes(self, *photos: Photo) -> Tensor:
        return self.points(torch.cat([photo.pixels for photo in photos]))

    def perturbed(self, z: Tensor, draw: torch.Generator, options: Options) -> Tensor:
        """The paper's edit of each code, towards a seen image of its own."""
        return perturb(z, self.sample_partners(len(z), draw), options["radius"], options["step"], self.hyperbolic)

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        photos = photos[:n]
        anchor = self._anchor(photos, _refining_steps(options))
        z = anchor.codes[torch.arange(n) % len(photos)]
        return self._outputs(anchor, self.perturbed(z, draw, options), *photos)

    def generate_each(
        self, pixels: Tensor, counts: Sequence[int], draws: Sequence[torch.Generator], options: Options
    ) -> list[Tensor]:
        z = self.points(pixels)
        edited = [
            self.perturbed(code.expand(n, -1), draw, options) for code, n, draw in zip(z, counts, draws, strict=True)
        ]
        steps = _refining_steps(options)
        if not steps:
            return list(self.render(torch.cat(edited)).split(list(counts)))

        images = to_signed(pixels.to(self.device))
        w_plus = fitted_w_plus(self.generator, self.invert(pixels).to(self.device), images, steps, self._drawn_batch)
        shifts = w_plus.cpu() - self.decode(z)
        outputs = []
        for row, photo in enumerate(as_photos(pixels)):
            generator = tuned_generator(self.generator, w_plus[row, None], images[row, None], steps, 1)
            anchor = Anchor(generator, z[row, None], shifts[row, None])
            outputs.append(torch.stack([*self._outputs(anchor, edited[row], photo)]))
        return outputs

    def reconstruct(self, photo: Photo, options: Options) -> Tensor:
        anchor = self._anchor([photo], _refining_steps(options))
        return next(self._outputs(anchor, anchor.codes, photo))

    def interpolate(self, start: Photo, end: Photo, count: int, options: Options) -> Iterable[Tensor]:
        anchor = self._anchor([start, end], _refining_steps(options))
        first, last = anchor.codes
        first_shift, last_shift = anchor.shifts
        shifts = torch.lerp(first_shift, last_shift, torch.linspace(0, 1, count)[:, None, None])
        z = interpolate(first, last, count, options["radius"], self.hyperbolic)
        return self._outputs(anchor._replace(shifts=shifts), z, start)

    def transfer(self, photo: Photo, start: Photo, end: Photo, strength: float, options: Options) -> Tensor:
        """The difference is added in the tangent space at the centre, which is what the decoder reads."""
        anchor = self._anchor([photo], _refining_steps(options))
        z = anchor.codes
        ends = self._codes(start, end)
        if self.hyperbolic:
            z = ball.log0(z)
            ends = ball.log0(ends)
        edited = shrink(z + strength * ends.diff(dim=0), options["radius"], self.hyperbolic)
        return next(self._outputs(anchor, edited, photo))

    def relatives(self, photo: Photo, n: int, seed: int, parent_radius: float, options: Options) -> Iterable[Tensor]:
        """They are of other classes, so the inversion is never refined."""
        anchor = self._anchor([photo])
        far = self.sample_partners(n, reference_stream([photo], seed))
        angle = ball.relatives_angle(parent_radius)
        relatives = turned(anchor.codes, far, parent_radius, angle, self.hyperbolic)
        z = unshrunk(relatives, parent_radius, self.hyperbolic)
        draw = stream(seed, "relatives", photo.pixels.numpy().tobytes())
        return self._outputs(anchor, self.perturbed(z, draw, options), photo)

    def neighbourhood(self, photo: Photo) -> Neighbourhood:
        z = self._codes(photo)[0].double()
        seen = self.seen_codes.cpu()
        distances = ball.distance(z, seen.double()) if self.hyperbolic else (seen - z).norm(dim=1)
        least, nearest = distances.topk(min(NEAREST, len(seen)), largest=False)
        pictures = zip(self.render(seen[nearest]), least.tolist(), strict=True)
        return Neighbourhood(seen, nearest, self.hyperbolic, list(pictures))

    def codes_by_space(self, pixels: Tensor) -> dict[str, Tensor]:
        w_plus = self.invert(pixels)
        return {"ball": self.autoencoder.encode(w_plus.to(self.device)).cpu(), "w_plus": w_plus.flatten(1)}

    def truncate(self, seen: Tensor) -> None:
        """Become the baseline with no autoencoder, which turns W+ about its mean and truncates it by radius / 6.2126.

        `seen` is the W+ of the images that edits move towards.
        """
        self.add_module("autoencoder", _Centring(seen.mean(0).to(self.device)))
        self.seen_codes = self.autoencoder.encode(seen.to(self.device))


class _Centring(nn.Module):
    """A stand-in for the autoencoder, in which a code is W+ itself, less its mean."""

    hyperbolic = False

    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        self.mean = mean
        self.shape = mean.shape

    def encode(self, w_plus: Tensor) -> Tensor:
        return (w_plus - self.mean).flatten(1)

    def decode(self, z: Tensor) -> Tensor:
        return z.unflatten(1, self.shape) + self.mean
