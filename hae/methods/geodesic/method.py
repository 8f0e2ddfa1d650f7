"""The paper's three networks, and the edits between them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from hae import ball
from hae.data.images import quantise, to_signed
from hae.data.photos import Photo
from hae.errors import HaeError, require
from hae.methods.base import Method, Neighbourhood, Options, Weights, reference_stream
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig, row_groups
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.perturbation import interpolate, perturb, shrink, turned, unshrunk
from hae.seeding import stream

if TYPE_CHECKING:
    from hae.bench.workloads import Benchmark, BenchSetup
    from hae.data.dataset import Dataset
    from hae.figures.sections import Section
    from hae.recipes.recipe import Recipe

PIXELS_PER_BATCH = 1 << 19
NEAREST = 6


@dataclass(frozen=True)
class GeodesicConfig:
    """An imported model may lack the encoder and the autoencoder."""

    generator: GeneratorConfig
    encoder: EncoderConfig | None
    autoencoder: AutoencoderConfig | None


class MissingNetworkError(HaeError, AttributeError):
    """An AttributeError too, as torch asks `hasattr` before it adds a module."""


class Geodesic(Method):
    """Its own functions take and give CPU tensors. `seen_codes` holds the codes that edits move towards, if any."""

    Config = GeodesicConfig
    seen_codes: Tensor

    def __init__(self, config: GeodesicConfig, resolution: int, weights: Weights) -> None:
        super().__init__(config, resolution, weights)
        self.generator = Generator(config.generator, resolution)
        rows, width = self.generator.rows, self.generator.width
        if config.encoder:
            self.encoder = Encoder(config.encoder, resolution, rows, width)
        if config.autoencoder:
            self.autoencoder = Autoencoder(config.autoencoder, rows, width)
            self.register_buffer("seen_codes", torch.empty(len(weights["seen_codes"]), config.autoencoder.dim))
        self.batch = max(PIXELS_PER_BATCH // resolution**2, 1)

    def __getattr__(self, name: str) -> Any:
        if name in ("encoder", "autoencoder", "seen_codes", "hyperbolic") and name not in (
            *self._modules,
            *self._buffers,
        ):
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

    def _accept(self, values: Tensor, shape: Sequence[int], name: str) -> Tensor:
        values = torch.as_tensor(values)
        require(
            values.shape[1:] == tuple(shape) and len(values),
            f"{name} must have shape [N, {', '.join(map(str, shape))}], not {list(values.shape)}",
        )
        return values.float().to(self.device)

    def invert(self, pixels: Tensor) -> Tensor:
        return torch.cat([self.encoder(to_signed(part.to(self.device))).cpu() for part in pixels.split(self.batch)])

    def points(self, pixels: Tensor) -> Tensor:
        return self.autoencoder.encode(self.invert(pixels).to(self.device)).cpu()

    def decode(self, z: Tensor) -> Tensor:
        return self.autoencoder.decode(self._accept(z, self.seen_codes.shape[1:], "z")).cpu()

    def synthesize(self, w_plus: Tensor, pooled: bool = True) -> Tensor:
        """Floats, at the model's resolution if `pooled`, and else at the generator's own size."""
        generator = self.generator
        w_plus = self._accept(w_plus, (generator.rows, generator.width), "w_plus")
        parts = w_plus.split(max(PIXELS_PER_BATCH // generator.size**2, 1))
        return torch.cat([(generator(part) if pooled else generator.draw(part)).cpu() for part in parts]).contiguous()

    def pictures(self, w_plus: Tensor) -> Tensor:
        return quantise(self.synthesize(w_plus))

    def inversions(self, pixels: Tensor) -> Tensor:
        return self.pictures(self.invert(pixels))

    def render(self, z: Tensor) -> Tensor:
        """Codes [..., dim] to uint8 [..., 3, H, W]."""
        parts = z.reshape(-1, z.shape[-1]).split(self.batch)
        return torch.cat([self.pictures(self.decode(part)) for part in parts]).unflatten(0, z.shape[:-1])

    def _outputs(self, z: Tensor, *photos: Photo) -> Iterator[Tensor]:
        """Codes drawn for the photos in turn. For a whole frame, the generator's detail is not pooled away first."""
        turns, pooled = cycle(photos), photos[0].frame is None
        for part in z.split(self.batch if pooled else max(PIXELS_PER_BATCH // self.generator.size**2, 1)):
            for drawn in quantise(self.synthesize(self.decode(part), pooled)):
                yield next(turns).conform(drawn)

    def partners(self, n: int, draw: torch.Generator) -> Tensor:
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
        partners, z = self.partners(n, draw), self._codes(*photos)[torch.arange(n) % len(photos)]
        return self._outputs(perturb(z, partners, options["radius"], options["step"], self.hyperbolic), *photos)

    def spans(self, options: Options) -> dict[str, tuple[float, float]]:
        """No two points of one radius are further apart than twice that."""
        return {"step": (0, round(2 * options["radius"], 2))}

    def reconstruct(self, photo: Photo) -> Tensor:
        return next(self._outputs(self._codes(photo), photo))

    def interpolate(self, start: Photo, end: Photo, count: int, options: Options) -> Iterable[Tensor]:
        first, last = self._codes(start, end)
        return self._outputs(interpolate(first, last, count, options["radius"], self.hyperbolic), start)

    def transfer(self, photo: Photo, start: Photo, end: Photo, strength: float, options: Options) -> Tensor:
        """The difference is added in the tangent space at the centre, which is what the decoder reads."""
        z, ends = (
            ball.log0(each) if self.hyperbolic else each for each in (self._codes(photo), self._codes(start, end))
        )
        return next(self._outputs(shrink(z + strength * ends.diff(dim=0), options["radius"], self.hyperbolic), photo))

    def relatives(self, photo: Photo, n: int, seed: int, parent_radius: float, options: Options) -> Iterable[Tensor]:
        far, angle = self.partners(n, reference_stream([photo], seed)), ball.relatives_angle(parent_radius)
        z = unshrunk(
            turned(self._codes(photo), far, parent_radius, angle, self.hyperbolic), parent_radius, self.hyperbolic
        )
        partners = self.partners(n, stream(seed, "relatives", photo.pixels.numpy().tobytes()))
        return self._outputs(perturb(z, partners, options["radius"], options["step"], self.hyperbolic), photo)

    def neighbourhood(self, photo: Photo) -> Neighbourhood:
        z, seen = self._codes(photo)[0].double(), self.seen_codes.cpu()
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

    def sections(self, data: "Dataset", recipe: "Recipe", findings: Mapping[str, Any]) -> list["Section"]:
        from hae.methods.geodesic.report import sections

        return sections(self, data, recipe)

    @classmethod
    def check(cls, recipe: "Recipe") -> None:
        generator = recipe.stylegan2.generator
        size = generator.size or recipe.data.resolution
        require(
            not recipe.psp.encoder.shortcut
            or (generator.width == generator.channels[0] and generator.width in range(16, 3073, 16)),
            "psp.encoder.shortcut needs stylegan2.generator.width to equal its first channels, "
            "and to be a multiple of 16 up to 3072",
        )
        inputs = [count * generator.width for count in row_groups(2 * size.bit_length() - 4)]
        require(
            not recipe.hae.principal_start
            or all(widths[-1] <= most for widths, most in zip(recipe.hae.network.branches, inputs, strict=True)),
            f"hae.principal_start needs the branches' last widths to be at most their inputs', {inputs}",
        )

    @classmethod
    def benchmarks(cls) -> dict[str, "Benchmark"]:
        from hae.methods.geodesic.bench import BENCHMARKS

        return BENCHMARKS

    @classmethod
    def untrained(cls, setup: "BenchSetup") -> tuple[GeodesicConfig, Weights]:
        recipe = setup.recipe
        config = GeodesicConfig(recipe.stylegan2.generator, recipe.psp.encoder, recipe.hae.network)
        method = cls(config, setup.resolution, {"seen_codes": setup.data.labels})
        method.seen_codes.normal_()
        return config, method.state_dict()


class _Centring(nn.Module):
    """In the autoencoder's place: a code is W+ itself, less its mean."""

    hyperbolic = False

    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        self.mean, self.shape = mean, mean.shape

    def encode(self, w_plus: Tensor) -> Tensor:
        return (w_plus - self.mean).flatten(1)

    def decode(self, z: Tensor) -> Tensor:
        return z.unflatten(1, self.shape) + self.mean
