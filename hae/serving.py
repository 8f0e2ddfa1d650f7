"""Answer a served request, with images in base64.

Each registered version stores an entry point that calls `answer`. A process that has already imported this package
runs that entry point against its own release, so `answer` must keep its name and its arguments.
"""

import base64
import io
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from hae.data.images import decode_whole, fit_image, output_png
from hae.data.sizes import Size, scaled
from hae.errors import HaeError, require, require_between
from hae.model import Model

MOST_OUTPUTS = 1024
MOST_ROWS = 256
MOST_MEGAPIXELS = 200
# The rest of the server's timeout is for the output that is under way, and for sending the answer.
USABLE_SHARE = 0.9
# The pace is judged after this share of the time. It is rough, so only a request that is far too long ends early.
TRIAL_SHARE = 0.1
HOPELESS_FACTOR = 2


class Deadline:
    """Ends a request that the server would time out. The server's own timeout would leave the work running."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.began = time.monotonic()

    def check(self, share_done: float) -> None:
        elapsed = time.monotonic() - self.began
        allowed = USABLE_SHARE * self.timeout
        needed = elapsed / share_done
        hopeless = elapsed > TRIAL_SHARE * allowed and needed > HOPELESS_FACTOR * allowed
        require(
            not hopeless and elapsed <= allowed,
            f"the request needs about {needed:.0f} s, too long for the server's timeout of {self.timeout:g} s: "
            "lower n or size, send fewer rows, or raise --timeout",
        )


def _decode(model: Model, rows: Sequence[str], size: Size, n: int) -> list[Image.Image]:
    images = []
    pixels = 0
    for row, text in enumerate(rows):
        try:
            file = io.BytesIO(base64.b64decode(text))
        except (ValueError, TypeError) as error:
            raise HaeError(f"row {row} is not base64: {error}") from error
        image = decode_whole(file, f"row {row}", model.range)
        if size == "resolution":
            image = fit_image(image, model.resolution, model.fit)
        pixels += max(n * math.prod(scaled(*image.size, size)), image.width * image.height)
        require(
            pixels <= MOST_MEGAPIXELS * 1e6,
            f"the images pass {MOST_MEGAPIXELS} megapixels: lower n or size, or send fewer rows",
        )
        images.append(image)
    return images


def answer(model: Model, rows: Sequence[str], params: Mapping[str, Any], timeout: float = math.inf) -> list[list[str]]:
    """For each row's image file, `n` PNG files. Among the `params`, "" and -1 stand for the model's default."""
    deadline = Deadline(timeout)
    options = {name: value for name, value in params.items() if name in ("n", "seed") or value not in ("", -1)}
    n = options.pop("n")
    seed = options.pop("seed", 0)
    size = model.output_size(options.pop("size", None))
    require_between(1, MOST_OUTPUTS, n=n)
    require(len(rows) <= MOST_ROWS, f"a request may have at most {MOST_ROWS} rows")
    edit = model.edit(**options)

    images = _decode(model, rows, size, n)
    areas = [math.prod(scaled(*image.size, size)) for image in images]
    answers: list[list[str]] = []
    outputs_done = 0
    pixels_done = 0
    for image, area in zip(images, areas, strict=True):
        answers.append([])
        for output in model.sample([model.photo(image, size)], n, seed, edit):
            answers[-1].append(base64.b64encode(output_png(output)).decode())
            outputs_done += 1
            pixels_done += area
            # The time goes with the outputs or with their pixels. The request gets the benefit of the doubt.
            share_done = max(outputs_done / (n * len(images)), pixels_done / (n * sum(areas)))
            if share_done < 1:
                deadline.check(share_done)
    return answers
