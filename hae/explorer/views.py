"""What the page shows, as HTML. Pictures are inline."""

import io
import math
import zipfile
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from hae import ball
from hae.data.images import png, to_pil
from hae.data.photos import Photo, resize
from hae.edits.method import Inverter, LatentSpace, Neighbourhood, latent_space
from hae.explorer.disk import Disk
from hae.figures.pages import load_template
from hae.metrics.inversion import POOR, inversion_error, loss_in_words
from hae.model import Model

DOTS, CLASSES = 600, 4
RINGS = [math.tanh(radius / 2) for radius in (1, 2, 3)]


def _files(pixels: Tensor) -> list[bytes]:
    return [png(image) for image in to_pil(pixels)]


def write_archive(file: IO[bytes], images: Iterable[Tensor], stem: str) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for index, image in enumerate(images):
            archive.writestr(f"{stem}-{index:03}.png", png(to_pil(image[None])[0]))


def _show(macro: str, **values: Any) -> str:
    return str(getattr(load_template(Path(__file__).with_name("views.html.jinja")).module, macro)(**values))


def hint(text: str) -> str:
    return _show("hint", text=text)


class Views:
    """Results are uint8 [N, 3, H, W]."""

    def __init__(self, model: Model) -> None:
        self.model = model
        # No slider changes them. A tensor is hashed by its identity, which a page's photo keeps.
        self._surroundings = lru_cache(maxsize=8)(self._survey)
        # Once now, so that a model which lacks a part is refused before there is a page.
        model.outputs(torch.zeros(3, model.resolution, model.resolution, dtype=torch.uint8), 1, 0, model.edit())

    def heading(self, name: str, credit: str) -> str:
        return _show("heading", name=name, side=self.model.resolution, credit=credit)

    def photo(self, photo: Photo, method: str, caption: str) -> str:
        """Beside its inversion, if the method starts from one."""
        inverter = self.model.method(method)
        if not isinstance(inverter, Inverter):
            return _show("photo", files=_files(photo.unedited[None]), caption=caption, lost=None, poor=False)
        inversion = inverter.reconstruct(Photo(photo.pixels))[None]
        lost = float(inversion_error(photo.pixels, inversion))
        return _show(
            "photo",
            files=_files(torch.cat([photo.pixels, inversion])),
            caption=caption,
            lost=loss_in_words(lost),
            poor=lost > POOR,
        )

    def results(self, made: Tensor, stem: str, whole: bool, resized: bool) -> str:
        """With a link to a zip of them, unless they are only previews."""
        if whole:
            write_archive(archive := io.BytesIO(), made, stem)
        content = archive.getvalue() if whole else None
        return _show(
            "results",
            files=_files(made),
            stem=stem,
            archive=content,
            coarse=made.shape[-1] < 128,
            resized=resized,
        )

    def disk(self, photo: Photo, made: Tensor, method: str) -> str:
        """The photo, the seen images and the results, as the method's own encoder reads them."""
        if not (found := self._surroundings(photo.pixels, method)):
            return ""
        around, disk, seen = found
        space = latent_space(self.model.method(method), "place images")
        points = space.points(torch.cat([photo.pixels, resize(made, *photo.pixels.shape[2:])]))
        layers = {"seen": seen, "near": around.seen[around.nearest], "made": points[1:], "own": points[:1]}
        return _show(
            "disk",
            layers={name: disk.place(codes).tolist() for name, codes in layers.items()},
            rings=RINGS if disk.hyperbolic else [],
            radius=float(ball.radius(points[0].double())) if disk.hyperbolic else None,
        )

    def neighbours(self, photo: Photo, method: str) -> str:
        if not (found := self._surroundings(photo.pixels, method)):
            return ""
        images = [(_files(picture[None])[0], distance) for picture, distance in found[0].pictures]
        classes = Counter(found[0].classes)
        return _show("neighbours", images=images, classes=classes.most_common(CLASSES), total=classes.total())

    def _survey(self, pixels: Tensor, name: str) -> tuple[Neighbourhood, Disk, Tensor] | None:
        """With the photo's disk, and the seen codes that are drawn on it."""
        method = self.model.method(name)
        if not isinstance(method, LatentSpace):
            return None
        around = method.neighbourhood(Photo(pixels))
        some = around.seen[:: math.ceil(len(around.seen) / DOTS)]
        return around, Disk(method.points(pixels)[0], some, around.hyperbolic), some
