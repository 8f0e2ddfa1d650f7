"""Between imported networks and models, in both directions."""

import os
from pathlib import Path

from hae.compute import Compute, DeviceName
from hae.methods.geodesic.importing.checkpoint import Imported, read_checkpoint
from hae.methods.geodesic.perturbation import Sampling
from hae.model import Model, ModelConfig, load


def config_of(imported: Imported) -> ModelConfig:
    networks = imported.generator, imported.encoder, imported.autoencoder
    return ModelConfig(imported.resolution, *networks, Sampling(), fit=imported.fit)


def import_checkpoint(path: str | os.PathLike[str], device: DeviceName = "auto") -> Model:
    """A model with the networks of a StyleGAN2, pSp or HAE file. No code in the file is run.

    A method that needs a network which the file lacks raises. So does `generate`, as no file holds seen codes.
    """
    compute, imported = Compute.choose(device), read_checkpoint(path)
    return Model(config_of(imported), imported.weights, compute.device)


def read_model(folder: Path) -> Imported:
    """A model folder's generator, encoder and autoencoder, as if a checkpoint held them."""
    model = load(folder, "cpu")
    config, weights = model._config, model._networks.state_dict()
    weights = {key: t for key, t in weights.items() if key.startswith(("generator.", "encoder.", "autoencoder."))}
    return Imported(
        "model", config.resolution, config.generator, weights, config.encoder, config.autoencoder, fit=config.fit
    )
