"""A model opened up for the project's own figures and studies. None of this is public."""

import torch
from torch import Tensor, nn

from hae.data.images import quantise, to_pil, to_pixels
from hae.methods.geodesic.networks.autoencoder import Autoencoder
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.perturbation import Method, Sampling
from hae.methods.warp.method import Warper
from hae.model import Model, ModelConfig
from hae.seeding import stream


class Editor(Model):
    """It takes and gives uint8 pixels [..., 3, H, W], and codes [..., dim]."""

    @property
    def autoencoder(self) -> Autoencoder:
        return self._networks.autoencoder

    @property
    def generator(self) -> Generator:
        return self._networks.generator

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def hyperbolic(self) -> bool:
        return self.autoencoder.hyperbolic

    @property
    def defaults(self) -> Sampling:
        return self._config.sampling

    @property
    def methods(self) -> tuple[Method, ...]:
        return ("geodesic",) if self._networks.warp is None else ("warp", "geodesic")

    @property
    def seen_codes(self) -> Tensor:
        return self._networks.seen_codes.cpu()

    def warp(self, keep: float) -> tuple[Warper, float]:
        return self._warp(keep)

    def warp_class(self, label: int) -> str:
        """The name of a class that the warp trained on, or its number if the model has no names."""
        names = self._config.warp_classes
        return names[label] if label < len(names) else f"Class {label}"

    def codes(self, pixels: Tensor) -> Tensor:
        return self._embed(pixels)

    def w_plus(self, pixels: Tensor) -> Tensor:
        return self._invert(pixels)

    def partners(self, n: int, seed: int) -> Tensor:
        """Codes of n random seen images."""
        seen = self._networks.seen_codes
        return seen[torch.randint(len(seen), (n,), generator=stream(seed, "partners"))].cpu()

    def render(self, z: Tensor) -> Tensor:
        return to_pixels(self._draw(z.reshape(-1, z.shape[-1]))).unflatten(0, z.shape[:-1])

    def inversions(self, pixels: Tensor) -> Tensor:
        return self.pictures(self._invert(pixels))

    def pictures(self, w_plus: Tensor) -> Tensor:
        """Average-pooled to the model's resolution, where the generator draws larger."""
        return quantise(self._synthesize(w_plus))

    def unedited(self, pixels: Tensor, edit: Sampling) -> Tensor:
        """What the edit's method starts from: `warp` has the pixels themselves."""
        return pixels if edit.method == "warp" else self.render(self.codes(pixels))

    def edited_codes(self, pixels: Tensor, n: int, seed: int, edit: Sampling) -> Tensor:
        """The n codes that `geodesic` would draw for references of one class."""
        return self._edit(pixels, n, seed, edit)

    def outputs(self, reference: Tensor, n: int, seed: int, edit: Sampling) -> Tensor:
        """What `generate` makes of one reference [3, H, W]."""
        (made,) = self.generate(to_pil(reference[None]), n, seed=seed, method=edit.method, **edit.options)
        return to_pixels(made)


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


class Truncation(Editor):
    """The baseline with no autoencoder: W+ is turned about its mean, and truncated by ψ = radius / rim."""

    def __init__(self, config: ModelConfig, weights: dict[str, Tensor], device: torch.device, seen: Tensor) -> None:
        """`seen` is the W+ of the images that edits move towards."""
        super().__init__(config, weights, device)
        centring = _Centring(seen.mean(0).to(device))
        self._networks.add_module("autoencoder", centring)
        self._networks.seen_codes = centring.encode(seen.to(device))
