"""Tell a checkpoint's kind from what it holds, and read its networks."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from hae.errors import HaeError, require
from hae.methods.geodesic.importing import autoencoder, nvidia
from hae.methods.geodesic.importing.imported import Imported, Part
from hae.methods.geodesic.importing.own import read_own
from hae.methods.geodesic.importing.psp import read_encoder
from hae.methods.geodesic.importing.stored import Stored
from hae.methods.geodesic.importing.stylegan2 import Layout, read_discriminator, read_generator
from hae.methods.geodesic.importing.unpickling import OTHER_KIND, unpickle
from hae.training.stored import is_stored_stage, read_stored_stage


def _named(part: Part, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{part}.{key}": tensor for key, tensor in weights.items()}


def _state_dict(what: str, state: Any) -> Stored:
    """A state dict, without the `module` that DataParallel puts into names."""
    require(isinstance(state, dict), OTHER_KIND)
    return Stored(what, {re.sub(r"(^|(?<=\.))module\.", "", str(key)): tensor for key, tensor in state.items()})


def _gan(layout: Layout, generator_entry: Any, discriminator_entry: Any) -> Imported:
    tensors_of = nvidia.tensors_of if layout == "nvidia" else _state_dict
    generator = read_generator(tensors_of("generator", generator_entry), layout)
    imported = Imported(layout, generator.size, generator.config, _named("generator", generator.weights))
    with suppress(HaeError):  # The generator is of use with no discriminator, or with one that ours cannot hold.
        channels, weights = read_discriminator(tensors_of("discriminator", discriminator_entry), layout, generator.size)
        imported = replace(imported, discriminator=channels, training_weights=_named("discriminator", weights))
    return imported


def _latent_avg(content: dict[str, Any]) -> Tensor | None:
    """What the file's own code adds to the encoder's output."""
    options = content.get("opts")
    mean = content.get("latent_avg")
    if not (options if isinstance(options, dict) else {}).get("start_from_latent_avg", mean is not None):
        return None
    require(isinstance(mean, Tensor), "its encoder starts from latent_avg, which it does not hold")
    return mean


def _psp_or_hae(content: dict[str, Any]) -> Imported:
    stored = _state_dict("model", content["state_dict"])
    roots = {name.partition(".")[0] for name in stored.tensors}
    require({"encoder", "decoder"} <= roots, OTHER_KIND)
    require("ax" not in roots, "it is an AGE model: import the pSp file that it was trained from")
    generator = read_generator(stored.inside("generator", "decoder"), "rosinality")
    shape = generator.rows, generator.config.width
    encoder, resolution, encoder_weights = read_encoder(
        stored.inside("encoder", "encoder"), _latent_avg(content), *shape
    )
    config = replace(generator.config, size=None if generator.size == resolution else generator.size)
    weights = _named("generator", generator.weights) | _named("encoder", encoder_weights)
    if roots.isdisjoint(autoencoder.ROOTS):
        return Imported("psp", resolution, config, weights, encoder, fit="squash")
    network, network_weights = autoencoder.read_autoencoder(stored.under("autoencoder", *autoencoder.ROOTS), *shape)
    classifier = autoencoder.read_classifier(stored.inside("classifier", "mlr"), network.dim) if "mlr" in roots else {}
    weights |= _named("autoencoder", network_weights)
    training_weights = _named("classifier", classifier)
    return Imported("hae", resolution, config, weights, encoder, network, None, training_weights, "squash")


def is_own(path: Path) -> bool:
    """Whether it is to be read as one of our checkpoints, or as a stage's outputs."""
    return is_stored_stage(str(path.resolve()))


def read_checkpoint(path: str | os.PathLike[str]) -> Imported:
    """Read a file of rosinality's StyleGAN2, NVIDIA's StyleGAN2-ADA, pSp or HAE, or a stage of ours. No code is run.

    A public file's sizes come from the tensors' shapes. Of a GAN's two generators, the averaged one is taken.
    """
    file = Path(path).expanduser()
    try:
        if is_own(file):
            return read_own(read_stored_stage(str(file.resolve())))
        content = unpickle(file)
        require(isinstance(content, dict), OTHER_KIND)
        if "G_ema" in content:
            return _gan("nvidia", content["G_ema"], content.get("D"))
        if "g_ema" in content:
            return _gan("rosinality", content["g_ema"], content.get("d"))
        require("state_dict" in content, OTHER_KIND)
        return _psp_or_hae(content)
    except HaeError as error:
        raise HaeError(f"cannot import {path}: {error}") from error
