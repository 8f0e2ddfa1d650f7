"""The tensors of a module in NVIDIA's pickles, once it is known to compute as ours does."""

from collections.abc import Iterator
from typing import Any

from hae.errors import require
from hae.methods.geodesic.importing.stored import Stored

DEEPEST = 8


def _modules(attributes: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    require(
        isinstance(attributes, dict)
        and all(isinstance(attributes.get(table), dict) for table in ("_parameters", "_buffers", "_modules"))
        and prefix.count(".") < DEEPEST,
        "it does not hold networks where NVIDIA's files do",
    )
    yield prefix, attributes
    for name, child in attributes["_modules"].items():
        if child is not None:
            yield from _modules(child, f"{prefix}{name}.")


def tensors_of(what: str, module: Any) -> Stored:
    """Settings that change the outputs and no shape are checked here. The clamp at ±256 is ignored."""
    tensors: dict[str, Any] = {}
    for prefix, attributes in _modules(module):
        require(not attributes.get("c_dim"), f"its {what} is class-conditional, which is not supported")
        require(prefix != "synthesis.input.", f"its {what} is a StyleGAN3, which is not supported")
        activation = "linear" if prefix.endswith((".affine.", ".skip.", ".out.")) else "lrelu"
        require(
            attributes.get("activation", activation) == activation,
            f"its {what} has another activation than StyleGAN2's, in {prefix[:-1]}",
        )
        require(
            not prefix.startswith("mapping.fc") or attributes.get("bias_gain", 0.01) == 0.01,
            f"its {what}'s mapping network has another learning rate multiplier than 0.01",
        )
        tensors |= {f"{prefix}{name}": t for name, t in (attributes["_parameters"] | attributes["_buffers"]).items()}
    tensors.pop("mapping.w_avg", None)
    return Stored(what, tensors)
