"""The images that are scored: a model's, or a baseline's."""

from collections.abc import Iterable

from torch import Tensor

from hae.edits.method import Inverter
from hae.edits.options import Edit
from hae.methods import METHODS
from hae.metrics.baselines import BASELINES, baseline_outputs
from hae.model import Model

# Among a model's scores: the paper's method as published, where the model's own default refines the inversion.
UNREFINED = "unrefined"


def baselines_of(methods: Iterable[str]) -> list[str]:
    inverts = any(METHODS[name].implementation.inverts for name in methods)
    return [name for name in BASELINES if name != "inversion" or inverts]


def make_outputs(
    source: Edit | str, model: Model | None, references: Tensor, counts: list[int], mirror: bool, seed: int
) -> list[Tensor]:
    """For each reference, [its count, 3, H, W] by an edit or a baseline. A copy or an inversion gives one image."""
    if isinstance(source, str) and source != "inversion":
        return baseline_outputs(source, references, counts, mirror, seed)
    assert model is not None
    if isinstance(source, Edit):
        return model.outputs_of_each(references, counts, seed, source)
    inverter = next(method for method in map(model.method, model.methods) if isinstance(method, Inverter))
    return list(inverter.inversions(references)[:, None])
