"""A trained model: a set of methods behind one interface."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch
from PIL import Image
from torch import Tensor

from hae.compute import Compute, DeviceName
from hae.data.images import Fit, read_whole, to_pil
from hae.data.photos import Photo
from hae.data.sizes import Size, as_size
from hae.errors import HaeError, HaeWarning, require, require_at_least
from hae.methods import METHODS, PAPERS_METHOD, Edit, checked_edit, is_builtin, select
from hae.methods.base import Method, Weights, reference_stream
from hae.saving.config import ModelConfig
from hae.saving.folder import read_model

if TYPE_CHECKING:
    from hae.methods.geodesic.method import Geodesic

ImageLike = str | os.PathLike[str] | Image.Image


class Model:
    """Get one from `hae.load` or `hae.import_checkpoint`. It computes in float32, and returns tensors on the CPU.

    Wherever a function takes `images`, they are paths or PIL images of any size.
    """

    def __init__(self, config: ModelConfig, weights: Mapping[str, Weights], device: torch.device) -> None:
        self._config, self._methods = config, dict[str, Method]()
        for name, own in config.methods.items():
            kind = METHODS[name].implementation()
            with torch.device("meta"):
                self._methods[name] = method = kind(own, config.resolution, weights[name])
            method.load_state_dict({key: value.clone() for key, value in weights[name].items()}, assign=True)
            Compute(device).place(method.eval().requires_grad_(False))

    @property
    def methods(self) -> tuple[str, ...]:
        """The names of the methods that it holds."""
        return tuple(self._methods)

    @property
    def resolution(self) -> int:
        """Side of the square images that its networks read."""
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
        size: Size | None = None,
        **options: float | None,
    ) -> list[list[Image.Image]]:
        """Make n new images for each item: an image, or a list of images of one class, used in turn.

        An item's outputs depend on its pixels, the options and the seed, never on the other items. The options are
        the methods' own, such as `keep`, `radius` and `step`, and each selects a method that takes it. Whatever is
        left as None takes the model's stored default.

        `size` is "original" or the shorter side in pixels, for the reference's whole frame, or "resolution", for
        the square that the networks read.
        """
        edit = self.edit(method, **options)
        items = (self._photos(item, size) for item in _as_list(images))
        return [[to_pil(made[None])[0] for made in self.sample(photos, n, seed, edit)] for photos in items]

    def reconstruct(self, images: Sequence[ImageLike]) -> list[Image.Image]:
        """Each image through the paper's ball and back, with no edit."""
        return to_pil(self.geodesic.render(self.embed(images)))

    def invert(self, images: Sequence[ImageLike]) -> Tensor:
        """W+ [N, rows, width]."""
        return self.geodesic.invert(self._pixels(images))

    def embed(self, images: Sequence[ImageLike]) -> Tensor:
        """Points of the paper's ball [N, dim]."""
        return self.geodesic.points(self._pixels(images))

    def decode(self, z: Tensor) -> Tensor:
        """Points of the ball [N, dim] to W+ [N, rows, width]."""
        return self.geodesic.decode(z)

    def synthesize(self, w_plus: Tensor) -> Tensor:
        """W+ [N, rows, width] to images [N, 3, H, W], nominally in [-1, 1], with the stored noise.

        They have the generator's size, which may exceed `resolution`.
        """
        return self.geodesic.synthesize(w_plus, pooled=False)

    # The rest serves the project's own commands, stages and studies, and is not public.

    def method(self, name: str) -> Method:
        held = " and ".join(map(repr, self.methods))
        require(name in self._methods, f"this model has only {held}: train one with {name} among its --methods")
        return self._methods[name]

    @property
    def geodesic(self) -> "Geodesic":
        return cast("Geodesic", self.method(PAPERS_METHOD))

    def edit(self, method: str | None = None, **options: float | None) -> Edit:
        """A caller's choices, checked and completed by the stored defaults."""
        given = {name: value for name, value in options.items() if value is not None}
        method = select(given, self._config.method, self.methods) if method is None else method
        edit = checked_edit(method, given, self._config.options)
        if (limit := self.method(method).limit(edit.options)) and given:
            warnings.warn(limit, HaeWarning, stacklevel=3)
        return edit

    def output_size(self, size: Size | str | None = None) -> Size:
        return self._config.size if size is None else as_size(size)

    def photo(self, image: ImageLike, size: Size | None = None) -> Photo:
        size = self.output_size(size)
        if not isinstance(image, Image.Image):
            require(isinstance(image, str | os.PathLike), f"expected a path or a PIL image, not {type(image).__name__}")
            image = read_whole(image)
        return Photo.of(image, self.resolution, self.fit, size)

    def sample(self, photos: Sequence[Photo], n: int, seed: int, edit: Edit) -> Iterable[Tensor]:
        """One item's outputs, each uint8 [3, H, W], made as they are drawn."""
        require_at_least(1, n=n)
        return self.method(edit.method).generate(photos, n, reference_stream(photos, int(seed)), edit.options)

    def outputs(self, reference: Tensor, n: int, seed: int, edit: Edit) -> Tensor:
        """[n, 3, H, W] for one reference [3, H, W] at the model's resolution."""
        return torch.stack([*self.sample([Photo(reference[None])], n, seed, edit)])

    def _photos(self, images: ImageLike | Sequence[ImageLike], size: Size | None) -> list[Photo]:
        photos = [self.photo(image, size) for image in _as_list(images)]
        require(photos, "no images were given")
        return photos

    def _pixels(self, images: Sequence[ImageLike]) -> Tensor:
        return torch.cat([photo.pixels for photo in self._photos(images, "resolution")])


def _as_list(images: ImageLike | Sequence) -> list:
    return [images] if isinstance(images, str | os.PathLike | Image.Image) else list(images)


def load(source: str | os.PathLike[str], device: DeviceName = "auto") -> Model:
    """Open a model folder, or an MLflow address such as `models:/hae@champion`. No code in either is run.

    "builtin" gives a model that needs no training, unless there is a folder of that name.
    """
    compute = Compute.choose(device)
    if is_builtin(source):
        from hae.methods.analogy.builtin import builtin_parts

        return Model(*builtin_parts(), compute.device)
    if str(source).startswith("models:/"):
        from hae.saving.registry import registered_folder

        with registered_folder(str(source)) as folder:
            return load(folder, device)
    try:
        return Model(*read_model(Path(source)), compute.device)
    except (json.JSONDecodeError, UnicodeDecodeError, TypeError, KeyError, AttributeError) as error:
        raise HaeError(f"the model {source} is damaged: {type(error).__name__}: {error}") from error
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise HaeError(f"the weights in {source} do not fit its config.json") from error
