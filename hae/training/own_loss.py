"""A loss from outside the package, as the value of a setting."""

import hashlib
import inspect
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from hae.errors import require


class OwnLoss(str):
    """A loss's name, which carries its function.

    Keys, reports and MLflow hold it as the text that it is. Only a program can give it a function, so no flag or
    file can make training run code.
    """

    function: Callable[..., Tensor]


def own_loss(function: Callable[..., Tensor], **parameters: float | str) -> OwnLoss:
    """The value for a setting such as `hae.own_class_loss`. `parameters` are passed to the function by keyword.

    The stage's key covers the function's name, the parameters, and the text of the file that defines the function.
    It does not cover other files, nor what that file reads when it runs, so give such values as parameters.
    """
    require(
        inspect.isfunction(function) and function.__name__ == function.__qualname__ != "<lambda>",
        "an own loss must be a plain function at the top level of a file: give it values as own_loss's keywords",
    )
    file = Path(inspect.getfile(function))
    require(file.is_file(), f"{function.__name__} must be defined in a file, whose text goes into the stage's key")
    digest = hashlib.sha256(file.read_bytes()).hexdigest()[:12]
    arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in sorted(parameters.items()))
    loss = OwnLoss(f"{function.__name__}({arguments}) {digest}")
    loss.function = partial(function, **parameters)
    return loss


def require_own_loss(**settings: Any) -> None:
    """Refuse a name that comes with no function, as from a flag or a file."""
    for name, value in settings.items():
        require(
            value is None or isinstance(value, OwnLoss),
            f"{name} can be set only by a program, with hae.own_loss: see examples/own_loss.py",
        )


def loss_function(setting: str | None, usual: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return setting.function if isinstance(setting, OwnLoss) else usual
