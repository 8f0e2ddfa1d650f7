"""The paper's three networks, and the edits between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch
from torch import Tensor, nn

from hae import ball
from hae.data.images import quantise, to_signed
from hae.data.photos import Photo
from hae.edits.method import Method, Neighbourhood, Options, Weights, reference_stream
from hae.errors import HaeError, require
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.perturbation import interpolate, perturb, shrink, turned, unshrunk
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


class MissingNetworkError(HaeError, AttributeError):
    """An AttributeError too, as torch asks `hasattr` before it adds a module."""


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
        return self.autoencoder.decode(self._accept(z, self.seen_codes.shape[1:], "z")).cpu()

    def synthesize(self, w_plus: Tensor, pooled: bool = True) -> Tensor:
        """The images of W+ as floats, at the model's resolution if `pooled`, and else at the generator's own size."""
        generator = self.generator
        w_plus = self._accept(w_plus, (generator.rows, generator.width), "w_plus")
        parts = w_plus.split(self._batch(generator.size))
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

    def _outputs(self, z: Tensor, *photos: Photo) -> Iterator[Tensor]:
        """Codes drawn for the photos in turn. For a whole frame, the generator's detail is not pooled away first."""
        turns = cycle(photos)
        pooled = photos[0].frame is None
        for part in z.split(self.batch if pooled else self._batch(self.generator.size)):
            for drawn in quantise(self.synthesize(self.decode(part), pooled)):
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

    def generate(self, photos: Sequence[Photo], n: int, draw: torch.Generator, options: Options) -> Iterable[Tensor]:
        partners = self.sample_partners(n, draw)
        z = self._codes(*photos)[torch.arange(n) % len(photos)]
        return self._outputs(perturb(z, partners, options["radius"], options["step"], self.hyperbolic), *photos)

    def generate_each(
        self, pixels: Tensor, counts: Sequence[int], draws: Sequence[torch.Generator], options: Options
    ) -> list[Tensor]:
        partners = torch.cat([self.sample_partners(n, draw) for n, draw in zip(counts, draws, strict=True)])
        z = self.points(pixels).repeat_interleave(torch.tensor(counts), 0)
        edited = perturb(z, partners, options["radius"], options["step"], self.hyperbolic)
        return list(self.render(edited).split(list(counts)))

    def reconstruct(self, photo: Photo) -> Tensor:
        return next(self._outputs(self._codes(photo), photo))

    def interpolate(self, start: Photo, end: Photo, count: int, options: Options) -> Iterable[Tensor]:
        first, last = self._codes(start, end)
        return self._outputs(interpolate(first, last, count, options["radius"], self.hyperbolic), start)

    def transfer(self, photo: Photo, start: Photo, end: Photo, strength: float, options: Options) -> Tensor:
        """The difference is added in the tangent space at the centre, which is what the decoder reads."""
        z = self._codes(photo)
        ends = self._codes(start, end)
        if self.hyperbolic:
            z = ball.log0(z)
            ends = ball.log0(ends)
        edited = shrink(z + strength * ends.diff(dim=0), options["radius"], self.hyperbolic)
        return next(self._outputs(edited, photo))

    def relatives(self, photo: Photo, n: int, seed: int, parent_radius: float, options: Options) -> Iterable[Tensor]:
        far = self.sample_partners(n, reference_stream([photo], seed))
        angle = ball.relatives_angle(parent_radius)
        relatives = turned(self._codes(photo), far, parent_radius, angle, self.hyperbolic)
        z = unshrunk(relatives, parent_radius, self.hyperbolic)
        partners = self.sample_partners(n, stream(seed, "relatives", photo.pixels.numpy().tobytes()))
        return self._outputs(perturb(z, partners, options["radius"], options["step"], self.hyperbolic), photo)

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
