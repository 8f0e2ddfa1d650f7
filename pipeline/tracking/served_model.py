"""The registered model's entry point. MLflow stores this file beside the weights, so nothing is pickled.

It may run against a later release of `hae`, so it uses only names that stay. Put the logic in `hae.serving`.
"""

import math
import os
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel

import hae
from hae.errors import HaeError
from hae.serving import answer


class ServedModel(PythonModel):
    """Each row's `image` is a file in base64. Each answer row's `images` is a list of PNG files in base64."""

    def load_context(self, context: Any) -> None:
        self.model = hae.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        # `mlflow models serve` always sets it, from --timeout.
        timeout = float(os.environ.get("MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT", math.inf))
        try:
            images = answer(self.model, list(model_input["image"]), params, timeout)
        except HaeError as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error
        return pd.DataFrame({"images": images})


mlflow.models.set_model(ServedModel())
