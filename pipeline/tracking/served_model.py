"""The registered model's entry point. MLflow stores this file beside the weights, so nothing is pickled."""

import base64
import binascii
import io
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel
from PIL import Image

import hae
from hae.data.images import decode_image
from hae.errors import HaeError, require_between

MOST_OUTPUTS = 1024


def _encoded(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


class ServedModel(PythonModel):
    """Each row's `image` is a file in base64. Each answer row's `images` is a list of PNG files in base64."""

    def load_context(self, context: Any) -> None:
        self.model = hae.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        try:
            require_between(1, MOST_OUTPUTS, n=params["n"])
            files = [io.BytesIO(base64.b64decode(text)) for text in model_input["image"]]
            images = [
                decode_image(file, self.model.resolution, f"row {i}", self.model.fit) for i, file in enumerate(files)
            ]
            given = {name: value for name, value in params.items() if name in ("n", "seed") or value not in ("", -1)}
            made = self.model.generate(images, **given)
        except (HaeError, binascii.Error) as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error
        return pd.DataFrame({"images": [[_encoded(image) for image in outputs] for outputs in made]})


mlflow.models.set_model(ServedModel())
