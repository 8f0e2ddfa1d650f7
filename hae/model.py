"""A trained model: a set of methods behind one interface."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hae.compute import Compute, DeviceName
from hae.data import fingerprints
from hae.data.images import read_whole, to_pil, upright
from hae.data.photos import Photo
from hae.data.sizes import Size, as_size, require_count
from hae.data.source_config import Fit, Range
from hae.data.tensors import as_pil
from hae.edits.keep import USUAL_KEEP
from hae.edits.method import Batched, DrawingMixture, Guidable, Method, Mixture, Weights, reference_stream
from hae.edits.options import Edit, Value
from hae.errors import HaeError, require
from hae.methods import METHODS, PAPERS_METHOD, checked_edit, is_builtin, select
from hae.saving.config import ModelConfig
from hae.saving.folder import read_model
from hae.seeding import stream

if TYPE_CHECKING:
    from hae.methods.geodesic.method import Geodesic
    from hae.transform.random_edit import RandomEdit

ImageLike = str | os.PathLike[str] | Image.Image | Tensor | np.ndarray


class Model:
    """Get one from `hae.load` or `hae.import_checkpoint`. It computes in float32, and returns tensors on the CPU.

    Wherever a function takes `images`, they are paths, PIL images, tensors [C, H, W] or arrays [H, W, C], of any size.
    """

    def __init__(self, config: ModelConfig, weights: Mapping[str, Weights], device: torch.device) -> None:
        self._config = config
        self.on_cpu = device.type == "cpu"
        self._methods = {
            name: METHODS[name].implementation.method.restored(settings, config.resolution, weights[name], device)
            for name, settings in config.methods.items()
        }
        self._link()
        self.training_record = fingerprints.TrainingRecord(weights.get(fingerprints.GROUP, {}))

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
        **options: Value | None,
    ) -> list[list[Image.Image]]:
        """Make n new images for each item: an image, or a list of images of one class, used in turn.

        An item's outputs depend on its pixels, the options and the seed, never on the other items. The options are
        the methods' own, such as `keep`, `strength`, `mirror` and `radius`, and each selects a method that takes it.
        Whatever is left as None takes the model's stored default.

        `size` is "original" or the shorter side in pixels, for the reference's whole frame, or "resolution", for
        the square that the networks read.
        """
        edit = self.edit(method, **options)
        items = (self._photos(item, size) for item in _as_list(images))
        return [[to_pil(made[None])[0] for made in self.sample(photos, n, seed, edit)] for photos in items]

    def transform(self, p: float = 0.5, *, method: str | None = None, **options: Value | None) -> "RandomEdit":
        """A torchvision v2 transform that replaces an image, with probability p, by a new one of its size and kind.

        Masks and boxes move with it. The method and the options are those of `generate`. It computes on the CPU.
        With no option, `auto` mixes in the drawings of `diffusion` that taught a classifier most; `drawn=0` stops that.
        """
        from hae.transform.random_edit import RandomEdit

        weights = {name: each.state_dict() for name, each in self._methods.items()}
        own = self if self.on_cpu else Model(self._config, weights, torch.device("cpu"))
        edit = self.edit_for_classifier(method, **options)
        return RandomEdit(own.method(edit.method), edit, p, self.range)

    def reconstruct(self, images: Sequence[ImageLike]) -> list[Image.Image]:
        """Each image through the paper's ball and back, with no edit and no refining."""
        return to_pil(self.geodesic.render(self.embed(images)))

    def invert(self, images: Sequence[ImageLike]) -> Tensor:
        """W+ [N, rows, width]."""
        return self.geodesic.invert(self._pixels(images))

    def embed(self, images: Sequence[ImageLike]) -> Tensor:
        """Points of the paper's ball [N, dim]."""
        return self.geodesic.points(self._pixels(images))

    def perturb(self, z: Tensor, *, seed: int = 0, radius: float | None = None, step: float | None = None) -> Tensor:
        """The paper's edit of points [N, dim]: each moves to the radius, and a step towards a random seen image."""
        edit = self.edit(PAPERS_METHOD, radius=radius, step=step)
        return self.geodesic.perturbed(self.geodesic.accept_codes(z).cpu(), stream(seed, "perturb"), edit.options)

    def interpolate(self, ends: Tensor, n: int = 9, *, radius: float | None = None) -> Tensor:
        """Points [n, dim] at the radius, in equal steps from the first of two points [2, dim] to the second."""
        from hae.methods.geodesic.perturbation import interpolate

        require_count(n)
        ends = self.geodesic.accept_codes(ends, "ends").cpu()
        require(len(ends) == 2, f"ends must hold two points, not {len(ends)}")
        edit = self.edit(PAPERS_METHOD, radius=radius)
        return interpolate(ends[0], ends[1], n, edit.options["radius"], self.geodesic.hyperbolic)

    def decode(self, z: Tensor) -> Tensor:
        """Points of the ball [N, dim] to W+ [N, rows, width]."""
        return self.geodesic.decode(z)

    def synthesize(self, w_plus: Tensor) -> Tensor:
        """W+ [N, rows, width] to images [N, 3, H, W], nominally in [-1, 1], with the stored noise.

        They have the generator's size, which may exceed `resolution`.
        """
        return self.geodesic.synthesize(w_plus, pooled=False)

    # The rest serves the project's own commands, stages and studies, and is not public.

    @property
    def range(self) -> Range | None:
        return self._config.range

    def digest(self) -> str:
        """Of its settings and weights."""
        found = hashlib.sha256(repr(self._config).encode())
        for method in self._methods.values():
            for tensor in method.state_dict().values():
                found.update(tensor.cpu().numpy().tobytes())
        return found.hexdigest()

    def guide(self, read: Callable[[], Tensor]) -> bool:
        """Let the methods that have had no training learn from a user's images. Returns whether any did."""
        guidable = {name: method for name, method in self._methods.items() if isinstance(method, Guidable)}
        adapted = {name: method.guided_by(read) for name, method in guidable.items()}
        guided = {name: method for name, method in adapted.items() if method is not None}
        self._methods |= guided
        self._config = replace(self._config, methods={name: each.config for name, each in self._methods.items()})
        self._link()
        return bool(guided)

    def _link(self) -> None:
        for method in self._methods.values():
            if isinstance(method, Mixture):
                method.link(self._methods)

    def method(self, name: str) -> Method:
        held = " and ".join(map(repr, self.methods))
        require(name in self._methods, f"this model has only {held}: train one with {name} among its --methods")
        return self._methods[name]

    @property
    def geodesic(self) -> "Geodesic":
        return cast("Geodesic", self.method(PAPERS_METHOD))

    def edit(self, method: str | None = None, **options: Value | None) -> Edit:
        """A caller's choices, checked and completed by the stored defaults."""
        given = {name: value for name, value in options.items() if value is not None}
        method = select(given, self._config.method, self.methods) if method is None else method
        return checked_edit(method, given, self._config.options)

    def edit_for_classifier(self, method: str | None = None, **options: Value | None) -> Edit:
        """As `edit`, but a mixture gets its best share of drawings, unless an option asks for what they cannot keep."""
        edit = self.edit(method, **options)
        mixture = self.method(edit.method)
        is_chosen = any(value is not None for value in options.values()) or edit.options != {"keep": USUAL_KEEP}
        if is_chosen or not isinstance(mixture, DrawingMixture) or not mixture.best_drawn_share:
            return edit
        return Edit(edit.method, edit.options | {"drawn": mixture.best_drawn_share})

    def output_size(self, size: Size | str | None = None) -> Size:
        return self._config.size if size is None else as_size(size)

    def photo(self, image: ImageLike, size: Size | None = None) -> Photo:
        size = self.output_size(size)
        if isinstance(image, Tensor | np.ndarray):
            image = as_pil(image, self.range)
        elif isinstance(image, str | os.PathLike):
            image = read_whole(image, self.range)
        require(isinstance(image, Image.Image), f"expected a path, an image or a tensor, not {type(image).__name__}")
        return Photo.of(upright(image, self.range), self.resolution, self.fit, size)

    def sample(self, photos: Sequence[Photo], n: int, seed: int, edit: Edit) -> Iterable[Tensor]:
        """One item's outputs, each uint8 [3, H, W], made as they are drawn."""
        require_count(n)
        require(isinstance(seed, Real), f"seed must be a whole number, not {seed!r}")
        return self.method(edit.method).generate(photos, n, reference_stream(photos, int(seed)), edit.options)

    def outputs(self, reference: Tensor, n: int, seed: int, edit: Edit) -> Tensor:
        """[n, 3, H, W] for one reference [3, H, W] at the model's resolution."""
        return torch.stack([*self.sample([Photo(reference[None])], n, seed, edit)])

    def outputs_of_each(self, references: Tensor, counts: Sequence[int], seed: int, edit: Edit) -> list[Tensor]:
        """What `outputs` gives for each of the references [N, 3, H, W], up to rounding."""
        method = self.method(edit.method)
        if self.on_cpu or not isinstance(method, Batched):
            return [self.outputs(pixels, n, seed, edit) for pixels, n in zip(references, counts, strict=True)]
        draws = [reference_stream([Photo(pixels[None])], seed) for pixels in references]
        return method.generate_each(references, counts, draws, edit.options)

    def _photos(self, images: ImageLike | Sequence[ImageLike], size: Size | None) -> list[Photo]:
        photos = [self.photo(image, size) for image in _as_list(images)]
        require(photos, "no images were given")
        return photos

    def _pixels(self, images: Sequence[ImageLike]) -> Tensor:
        return torch.cat([photo.pixels for photo in self._photos(images, "resolution")])


def _as_list(images: Any) -> list:
    one = images.ndim < 4 if isinstance(images, Tensor | np.ndarray) else isinstance(images, str)
    return list(images) if isinstance(images, Iterable) and not one else [images]


def load(source: str | os.PathLike[str], device: DeviceName | torch.device = "auto") -> Model:
    """Open a model folder, or an MLflow address such as `models:/hae@champion`. No code in either is run.

    "builtin" gives a model that needs no training, unless there is a folder of that name.
    """
    compute = Compute.choose(device)
    if is_builtin(source):
        from hae.builtin import builtin_parts

        return Model(*builtin_parts(), compute.device)
    if str(source).startswith("models:/"):
        from hae.saving.registry import registered_folder

        with registered_folder(str(source)) as folder:
            return load(folder, device)
    try:
        return Model(*read_model(Path(source)), compute.device)
    except HaeError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise HaeError(f"the model {source} is damaged: {type(error).__name__}: {error}") from error
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise HaeError(f"the weights in {source} do not fit its config.json") from error
