"""The registered model's entry point. MLflow stores this file beside the weights, so nothing is pickled."""

import base64
import binascii
import io
import math
from collections.abc import Iterator
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel
from PIL import Image

import hae
from hae.data.images import decode_whole, fit_image, png
from hae.data.sizes import Size, scaled
from hae.errors import HaeError, require, require_between

MOST_OUTPUTS, MOST_ROWS, MOST_MEGAPIXELS = 1024, 256, 200


def _encoded(image: Image.Image) -> str:
    return base64.b64encode(png(image)).decode()


class ServedModel(PythonModel):
    """Each row's `image` is a file in base64. Each answer row's `images` is a list of PNG files in base64."""

    def load_context(self, context: Any) -> None:
        self.model = hae.load(context.artifacts["model"])

    def _images(self, files: list[io.BytesIO], size: Size, n: int) -> Iterator[Image.Image]:
        pixels = 0
        for row, file in enumerate(files):
            image = decode_whole(file, f"row {row}", self.model.range)
            if size == "resolution":
                image = fit_image(image, self.model.resolution, self.model.fit)
            pixels += max(n * math.prod(scaled(*image.size, size)), image.width * image.height)
            require(
                pixels <= MOST_MEGAPIXELS * 1e6,
                f"the images pass {MOST_MEGAPIXELS} megapixels: lower n or size, or send fewer rows",
            )
            yield image

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        try:
            require_between(1, MOST_OUTPUTS, n=params["n"])
            require(len(model_input) <= MOST_ROWS, f"a request may have at most {MOST_ROWS} rows")
            files = [io.BytesIO(base64.b64decode(text)) for text in model_input["image"]]
            size = self.model.output_size(params.get("size") or None)
            images = list(self._images(files, size, params["n"]))
            given = {name: value for name, value in params.items() if name in ("n", "seed") or value not in ("", -1)}
            made = self.model.generate(images, **given)
        except (HaeError, binascii.Error) as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error
        return pd.DataFrame({"images": [[_encoded(image) for image in outputs] for outputs in made]})


mlflow.models.set_model(ServedModel())
