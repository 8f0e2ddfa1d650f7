"""Between imported networks and models, in both directions."""

import os
from pathlib import Path

import torch

from hae.compute import Compute, DeviceName
from hae.edits.method import Method, Weights
from hae.errors import require
from hae.methods import METHODS, PAPERS_METHOD
from hae.methods.geodesic.importing.checkpoint import read_checkpoint
from hae.methods.geodesic.importing.imported import Imported
from hae.methods.geodesic.importing.own import read_own, write_imported
from hae.methods.geodesic.method import GeodesicConfig
from hae.model import Model, load
from hae.saving.config import ModelConfig
from hae.training.stored import StoredStage


def model_parts(imported: Imported) -> tuple[ModelConfig, dict[str, Weights]]:
    config = GeodesicConfig(imported.generator, imported.encoder, imported.autoencoder)
    weights = dict(imported.weights)
    if config.autoencoder:
        no_codes = torch.empty(0, config.autoencoder.dim)
        weights["seen_codes"] = no_codes if imported.seen_codes is None else imported.seen_codes
    return ModelConfig(imported.resolution, {"geodesic": config}, "geodesic", fit=imported.fit), {"geodesic": weights}


def import_checkpoint(path: str | os.PathLike[str], device: DeviceName = "auto") -> Model:
    """A model with the networks of a StyleGAN2, pSp or HAE file, or of a stage of ours. No code in the file is run.

    A method that needs a network which the file lacks raises. So does `generate`, as no checkpoint has seen codes.
    """
    compute = Compute.choose(device)
    return Model(*model_parts(read_checkpoint(path)), compute.device)


def _as_imported(model: Model) -> Imported:
    """The paper's networks of a model, as if a checkpoint held them."""
    config = model.geodesic.config
    weights = model.geodesic.state_dict()
    weights.pop("seen_codes", None)
    return Imported(
        "model", model.resolution, config.generator, weights, config.encoder, config.autoencoder, fit=model.fit
    )


def gather_stage(stage: StoredStage, file: Path) -> None:
    """Write the networks of a stage, with those before it, as one checkpoint that needs no store."""
    write_imported(read_own(stage), file)


def read_reusable(path: Path) -> tuple[Imported | None, dict[str, Method]]:
    """What a run can start from, of a checkpoint file or a model folder: the paper's networks, and whole methods."""
    if not path.is_dir():
        return read_checkpoint(path), {}
    model = load(path, "cpu")
    reusable = [name for name, declaration in METHODS.items() if declaration.implementation.fixed_by_weights]
    methods = {name: model.method(name) for name in reusable if name in model.methods}
    if PAPERS_METHOD in model.methods:
        return _as_imported(model), methods
    require(
        methods,
        f"--from and --init take {' or '.join([PAPERS_METHOD, *reusable])}, "
        f"and this model has only {' and '.join(model.methods)}",
    )
    return None, methods
