"""What the page shows, as HTML. Pictures are inline, so no result is ever written to disk."""

import base64
import io
import math
import zipfile
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
import torch
from torch import Tensor

from hae import ball
from hae.data.images import to_pil
from hae.editor import Editor
from hae.explorer.disk import Disk
from hae.figures.sheets import png
from hae.methods.geodesic.perturbation import Method, Sampling
from hae.methods.warp.method import Warper
from hae.methods.warp.networks import to_ball
from hae.metrics.inversion import POOR, inversion_error

DOTS, NEAREST, CLASSES = 600, 6, 4
RINGS = [math.tanh(radius / 2) for radius in (1, 2, 3)]


def _inline(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _files(pixels: Tensor) -> list[bytes]:
    return [png(image) for image in to_pil(pixels)]


def _archive(files: list[bytes], stem: str) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for index, file in enumerate(files):
            archive.writestr(f"{stem}-{index:03}.png", file)
    return content.getvalue()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["inline"] = _inline


def _show(macro: str, **values: Any) -> str:
    return str(getattr(_TEMPLATES.get_template("views.html.jinja").module, macro)(**values))


def hint(text: str) -> str:
    return _show("hint", text=text)


class Views:
    """A photo is uint8 [1, 3, H, W], and results are [N, 3, H, W]."""

    def __init__(self, model: Editor) -> None:
        self.model = model
        # No slider changes them. A tensor is hashed by its identity, which a page's photo keeps.
        self._surroundings = lru_cache(maxsize=8)(self._survey)
        # Once now, so that a model which lacks a part is refused before there is a page.
        blank = torch.zeros(1, 3, model.resolution, model.resolution, dtype=torch.uint8)
        model.unedited(blank, Sampling())
        model.outputs(blank[0], 1, 0, model.defaults)

    def heading(self, name: str) -> str:
        return _show("heading", name=name, side=self.model.resolution)

    def photo(self, photo: Tensor, method: Method) -> str:
        """Beside its inversion."""
        inversion = self.model.unedited(photo, Sampling())
        lost = float(inversion_error(photo, inversion))
        files = _files(torch.cat([photo, inversion]))
        return _show("photo", files=files, lost=lost, poor=lost > POOR, method=method)

    def results(self, made: Tensor, stem: str) -> str:
        """With a link to a zip of them."""
        files = _files(made)
        return _show("results", files=files, stem=stem, archive=_archive(files, stem))

    def disk(self, photo: Tensor, made: Tensor, method: Method) -> str:
        """The photo, the seen images and the results, as the method's own encoder reads them."""
        disk, seen, near = self._surroundings(photo, method)
        points = self._points(torch.cat([photo, made]), method)
        layers = {"seen": seen, "near": near, "made": disk.place(points[1:]), "own": disk.place(points[:1])}
        return _show(
            "disk",
            layers={name: places.tolist() for name, places in layers.items()},
            rings=RINGS if disk.hyperbolic else [],
            radius=float(ball.radius(points[0].double())) if disk.hyperbolic else None,
        )

    def neighbours(self, photo: Tensor) -> str:
        """A model stores no pictures. The paper's codes can be drawn, and the warp's have classes."""
        distances, places = self._nearest(photo)
        classes = Counter[str]()
        if "warp" in self.model.methods:
            labels = self._warper.seen_groups.cpu()[self._warp_neighbours(photo)] // 2
            classes.update(map(self.model.warp_class, labels.tolist()))
        images = zip(_files(self.model.render(self.model.seen_codes[places])), distances.tolist(), strict=True)
        return _show("neighbours", images=list(images), classes=classes.most_common(CLASSES), total=classes.total())

    @property
    def _warper(self) -> Warper:
        return self.model.warp(self.model.defaults.keep)[0]

    def _points(self, pixels: Tensor, method: Method) -> Tensor:
        return to_ball(self._warper.codes(pixels).cpu()) if method == "warp" else self.model.codes(pixels)

    def _survey(self, photo: Tensor, method: Method) -> tuple[Disk, Tensor, Tensor]:
        """The photo's disk, with the places on it of some seen codes and of the nearest ones."""
        if method == "warp":
            seen, near = to_ball(self._warper.seen_codes.cpu()), self._warp_neighbours(photo)
        else:
            seen, near = self.model.seen_codes, self._nearest(photo).indices
        some = seen[:: math.ceil(len(seen) / DOTS)]
        disk = Disk(self._points(photo, method)[0], some, method == "warp" or self.model.hyperbolic)
        return disk, disk.place(some), disk.place(seen[near])

    def _warp_neighbours(self, photo: Tensor) -> Tensor:
        return self._warper.neighbours(self._warper.codes(photo)[0])

    def _nearest(self, photo: Tensor) -> Any:
        """The `values` and `indices` of the least distances to the paper's seen codes."""
        z, seen = self.model.codes(photo)[0].double(), self.model.seen_codes.double()
        distances = ball.distance(z, seen) if self.model.hyperbolic else (seen - z).norm(dim=1)
        return distances.topk(min(NEAREST, len(seen)), largest=False)
