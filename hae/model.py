"""A trained model: the paper's encoder, ball and generator, the `warp` method, and the seen codes of each."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn

from hae.compute import Compute, DeviceName
from hae.configs import ADDED, build, stored_values
from hae.data.images import Fit, fit_image, quantise, read_image, to_pil, to_pixels, to_signed
from hae.errors import HaeError, require, require_at_least, require_format
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.perturbation import Calibration, Sampling, perturb
from hae.methods.warp.method import Warper
from hae.methods.warp.networks import WarpNetworkConfig
from hae.networks.pretrained import read_weights
from hae.seeding import stream

MODEL_FORMAT = 2
MODEL_FILES = ("config.json", "model.safetensors")
PIXELS_PER_BATCH = 1 << 19

ImageLike = str | os.PathLike[str] | Image.Image


@dataclass(frozen=True)
class ModelConfig:
    resolution: int
    generator: GeneratorConfig
    encoder: EncoderConfig | None
    autoencoder: AutoencoderConfig | None
    sampling: Sampling
    warp: WarpNetworkConfig | None = field(default=None, metadata=ADDED)
    calibration: Calibration | None = field(default=None, metadata=ADDED)
    fit: Fit = field(default="crop", metadata=ADDED)
    warp_classes: tuple[str, ...] = field(default=(), metadata=ADDED)

    @property
    def format(self) -> int:
        """The oldest that can hold it, so that a model which needs nothing new keeps its bytes and its digest."""
        new = self.warp or self.fit != "crop" or self.generator.size or not (self.encoder and self.autoencoder)
        return 2 if new else 1


class MissingNetworkError(HaeError, AttributeError):
    """An AttributeError too, as torch asks `hasattr` before it adds a module."""


class Networks(nn.Module):
    """An imported model may lack the encoder and the autoencoder, and its `seen_codes` may have no rows."""

    seen_codes: Tensor

    def __init__(self, config: ModelConfig, weights: dict[str, Tensor]) -> None:
        super().__init__()
        with torch.device("meta"):
            self.generator = Generator(config.generator, config.resolution)
            rows, width = self.generator.rows, self.generator.width
            if config.encoder:
                self.encoder = Encoder(config.encoder, config.resolution, rows, width)
            if config.autoencoder:
                self.autoencoder = Autoencoder(config.autoencoder, rows, width)
                weights = {"seen_codes": torch.empty(0, config.autoencoder.dim, device="cpu")} | weights
                self.register_buffer("seen_codes", torch.empty(len(weights["seen_codes"]), config.autoencoder.dim))
            self.warp = Warper(config.warp, config.resolution, len(weights["warp.seen_codes"])) if config.warp else None
        self.load_state_dict({key: value.clone() for key, value in weights.items()}, assign=True)
        self.eval().requires_grad_(False)

    def __getattr__(self, name: str) -> Any:
        if name in ("encoder", "autoencoder", "seen_codes") and name not in (*self._modules, *self._buffers):
            raise MissingNetworkError(
                f"this model was imported without an {'encoder' if name == 'encoder' else 'autoencoder'}: "
                "train what it lacks with `python -m pipeline.run all --from CHECKPOINT --data SOURCE`"
            )
        return super().__getattr__(name)


def save_weights(network: nn.Module, file: Path) -> None:
    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, file)


class Model:
    """Get one from `hae.load` or `hae.import_checkpoint`. It computes in float32, and returns tensors on the CPU.

    Wherever a method takes `images`, they are paths or PIL images of any size.
    """

    def __init__(self, config: ModelConfig, weights: dict[str, Tensor], device: torch.device) -> None:
        self._config, self._device = config, device
        self._networks = Networks(config, weights)
        self._batch = max(PIXELS_PER_BATCH // config.resolution**2, 1)
        self._drawn_batch = max(PIXELS_PER_BATCH // self._networks.generator.size**2, 1)
        Compute(device).place(self._networks)

    @property
    def resolution(self) -> int:
        """Side of the images that it reads and returns."""
        return self._config.resolution

    @property
    def fit(self) -> Fit:
        """How it makes an image square: `crop`, `pad` or `squash`."""
        return self._config.fit

    def generate(
        self,
        images: Sequence[ImageLike | Sequence[ImageLike]],
        n: int = 8,
        *,
        seed: int = 0,
        method: str | None = None,
        keep: float | None = None,
        radius: float | None = None,
        step: float | None = None,
    ) -> list[list[Image.Image]]:
        """Make n new images for each item: an image, or a list of images of one class, used in turn.

        An item's outputs depend on its pixels, the options and the seed, never on the other items.
        An option left as None takes the model's stored default. `keep` alone selects the method `warp`, and
        `radius` or `step` alone `geodesic`.
        """
        require_at_least(1, n=n)
        sampling = self._config.sampling.asked(method, keep, radius, step)
        references = [self._read(item) for item in _as_list(images)]
        if sampling.method == "warp":
            warper, strength = self._warp(sampling.keep)
            return [to_pil(warper.generate(pixels, n, strength, _chance(pixels, int(seed)))) for pixels in references]
        return [self._draw(self._edit(pixels, n, int(seed), sampling)) for pixels in references]

    def reconstruct(self, images: Sequence[ImageLike]) -> list[Image.Image]:
        """Each image through the ball and back, with no edit."""
        return self._draw(self.embed(images))

    def invert(self, images: Sequence[ImageLike]) -> Tensor:
        """W+ [N, rows, width]."""
        return self._invert(self._read(images))

    def embed(self, images: Sequence[ImageLike]) -> Tensor:
        """Points of the ball [N, dim]."""
        return self._embed(self._read(images))

    def decode(self, z: Tensor) -> Tensor:
        """Points of the ball [N, dim] to W+ [N, rows, width]."""
        z = self._accept(z, self._networks.seen_codes.shape[1:], "z")
        return self._networks.autoencoder.decode(z).cpu()

    def synthesize(self, w_plus: Tensor) -> Tensor:
        """W+ [N, rows, width] to images [N, 3, H, W], nominally in [-1, 1], with the stored noise.

        They have the generator's size, which may exceed `resolution`.
        """
        return self._synthesize(w_plus, pooled=False)

    def _synthesize(self, w_plus: Tensor, pooled: bool = True) -> Tensor:
        generator = self._networks.generator
        parts = self._accept(w_plus, (generator.rows, generator.width), "w_plus").split(self._drawn_batch)
        return torch.cat([(generator(part) if pooled else generator.draw(part)).cpu() for part in parts]).contiguous()

    def _accept(self, values: Tensor, shape: Sequence[int], name: str) -> Tensor:
        values = torch.as_tensor(values)
        require(
            values.shape[1:] == tuple(shape) and len(values),
            f"{name} must have shape [N, {', '.join(map(str, shape))}], not {list(values.shape)}",
        )
        return values.float().to(self._device)

    def _read(self, images: ImageLike | Sequence[ImageLike]) -> Tensor:
        fitted = []
        for image in _as_list(images):
            if isinstance(image, Image.Image):
                fitted.append(fit_image(image, self.resolution, self.fit))
            else:
                require(
                    isinstance(image, str | os.PathLike), f"expected a path or a PIL image, not {type(image).__name__}"
                )
                fitted.append(read_image(image, self.resolution, self.fit))
        require(fitted, "no images were given")
        return to_pixels(fitted)

    def _invert(self, pixels: Tensor) -> Tensor:
        parts = pixels.split(self._batch)
        return torch.cat([self._networks.encoder(to_signed(part.to(self._device))).cpu() for part in parts])

    def _embed(self, pixels: Tensor) -> Tensor:
        return self._networks.autoencoder.encode(self._invert(pixels).to(self._device)).cpu()

    def _warp(self, keep: float) -> tuple[Warper, float]:
        """The `warp` method, and its strength for a retention."""
        warper, calibration = self._networks.warp, self._config.calibration
        if warper is None or calibration is None:
            raise HaeError("this model has only the method 'geodesic': train one with --generate.method warp")
        return warper, calibration.strength(keep)

    def _edit(self, pixels: Tensor, n: int, seed: int, sampling: Sampling) -> Tensor:
        seen = self._networks.seen_codes
        require(
            len(seen),
            "this model has no codes of seen classes, which edits move towards: "
            "make one that has with `hae import CHECKPOINT --data SEEN_CLASSES --out DIR`",
        )
        partners = seen[torch.randint(len(seen), (n,), generator=_chance(pixels, seed))].cpu()
        z = self._embed(pixels)[torch.arange(n) % len(pixels)]
        return perturb(z, partners, sampling, self._networks.autoencoder.hyperbolic)

    def _draw(self, z: Tensor) -> list[Image.Image]:
        parts = z.split(self._batch)
        return [image for part in parts for image in to_pil(quantise(self._synthesize(self.decode(part))))]


Kind = TypeVar("Kind", bound=Model)


def _chance(pixels: Tensor, seed: int) -> torch.Generator:
    return stream(seed, hashlib.sha256(pixels.numpy().tobytes()).digest())


def _as_list(images: ImageLike | Sequence) -> list:
    return [images] if isinstance(images, str | os.PathLike | Image.Image) else list(images)


def save_model(config: ModelConfig, weights: dict[str, Tensor], folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"format": config.format} | stored_values(config), indent=1))
    save_weights(Networks(config, weights), folder / "model.safetensors")


def load(source: str | os.PathLike[str], device: DeviceName = "auto") -> Model:
    """Open a model folder, or an MLflow address such as `models:/hae@champion`. No code in either is run."""
    return load_as(Model, source, device)


def load_as(kind: type[Kind], source: str | os.PathLike[str], device: DeviceName) -> Kind:
    compute = Compute.choose(device)
    if str(source).startswith("models:/"):
        from hae.saving.registry import registered_folder

        with registered_folder(str(source)) as folder:
            return load_as(kind, folder, device)
    folder = Path(source)
    for name in MODEL_FILES:
        require((folder / name).is_file(), f"{folder} is not a model folder: it has no {name}")
    try:
        values = dict(json.loads((folder / "config.json").read_bytes()))
        require_format(values.pop("format", None), MODEL_FORMAT, f"the model {folder}")
        return kind(build(ModelConfig, values), read_weights(folder / "model.safetensors"), compute.device)
    except (json.JSONDecodeError, UnicodeDecodeError, TypeError, KeyError) as error:
        raise HaeError(f"the model {folder} is damaged: {type(error).__name__}: {error}") from error
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise HaeError(f"the weights in {folder} do not fit its config.json") from error
