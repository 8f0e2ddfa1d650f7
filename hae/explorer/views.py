"""What the page shows, as HTML. Pictures are inline."""

import io
import math
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from hae import ball
from hae.data.images import output_png
from hae.data.photos import Photo, resize
from hae.edits.method import Inverter, LatentSpace, Neighbourhood, latent_space
from hae.edits.options import Edit
from hae.explorer.disk import Disk
from hae.figures.pages import load_template
from hae.metrics.inversion import POOR, inversion_error, loss_in_words
from hae.model import Model

DOTS, CLASSES = 600, 4
RINGS = [math.tanh(radius / 2) for radius in (1, 2, 3)]


def _files(pixels: Tensor) -> list[bytes]:
    return [output_png(image) for image in pixels.cpu()]


def archiving(file: Path | IO[bytes], images: Iterable[Tensor], stem: str) -> Iterator[int]:
    """Write a zip of PNG files, and yield their number after each."""
    with zipfile.ZipFile(file, "w") as archive:
        for index, image in enumerate(images):
            archive.writestr(f"{stem}-{index:03}.png", output_png(image))
            yield index + 1


def fragment(macro: str, **values: Any) -> str:
    """The HTML of one of the template's macros."""
    return str(getattr(load_template(Path(__file__).with_name("views.html.jinja")).module, macro)(**values))


class Views:
    """Results are uint8 [N, 3, H, W]."""

    def __init__(self, model: Model) -> None:
        self.model = model
        # No slider changes it. A tensor is hashed by its identity, which a page's photo keeps.
        self._surroundings = lru_cache(maxsize=8)(self._survey)
        # Once now, so that a model which lacks a part is refused before there is a page.
        model.outputs(torch.zeros(3, model.resolution, model.resolution, dtype=torch.uint8), 1, 0, model.edit())

    def heading(self, name: str, credit: str) -> str:
        return fragment("heading", name=name, side=self.model.resolution, credit=credit)

    def photo(self, photo: Photo, edit: Edit, caption: str, note: str = "") -> str:
        """The photo beside its inversion, if the method starts from one."""
        method = self.model.method(edit.method)
        if not isinstance(method, Inverter):
            files = _files(photo.unedited[None])
            return fragment("photo", files=files, caption=caption, note=note, lost=None, poor=False)
        inversion = method.reconstruct(Photo(photo.pixels), edit.options)[None]
        lost = float(inversion_error(photo.pixels, inversion))
        files = _files(torch.cat([photo.pixels, inversion]))
        return fragment("photo", files=files, caption=caption, note=note, lost=loss_in_words(lost), poor=lost > POOR)

    def results(self, made: Tensor, stem: str, is_full_size: bool, notes: list[str]) -> str:
        """The images, with a link to a zip of them unless they are only previews."""
        archive = io.BytesIO()
        if is_full_size:
            list(archiving(archive, made, stem))
        coarse = made.shape[-1] < 128
        return fragment(
            "results", files=_files(made), stem=stem, archive=archive.getvalue(), coarse=coarse, notes=notes
        )

    def disk(self, photo: Photo, made: Tensor, method: str) -> str:
        """The photo, the seen images and the results, as the method's own encoder reads them."""
        surroundings = self._surroundings(photo.pixels, method)
        if not surroundings:
            return ""
        around, disk, seen = surroundings
        space = latent_space(self.model.method(method), "place images")
        points = space.points(torch.cat([photo.pixels, resize(made, *photo.pixels.shape[2:])]))
        layers = {"seen": seen, "near": around.seen[around.nearest], "made": points[1:], "own": points[:1]}
        return fragment(
            "disk",
            layers={name: disk.place(codes).tolist() for name, codes in layers.items()},
            rings=RINGS if disk.hyperbolic else [],
            radius=float(ball.radius(points[0].double())) if disk.hyperbolic else None,
        )

    def neighbours(self, photo: Photo, method: str) -> str:
        surroundings = self._surroundings(photo.pixels, method)
        if not surroundings:
            return ""
        around = surroundings[0]
        images = [(_files(picture[None])[0], distance) for picture, distance in around.pictures]
        classes = Counter(around.classes)
        return fragment("neighbours", images=images, classes=classes.most_common(CLASSES), total=classes.total())

    def _survey(self, pixels: Tensor, name: str) -> tuple[Neighbourhood, Disk, Tensor] | None:
        """With the photo's disk, and the seen codes that are drawn on it."""
        method = self.model.method(name)
        if not isinstance(method, LatentSpace):
            return None
        around = method.neighbourhood(Photo(pixels))
        some = around.seen[:: math.ceil(len(around.seen) / DOTS)]
        return around, Disk(method.points(pixels)[0], some, around.hyperbolic), some
