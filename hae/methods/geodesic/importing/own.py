"""Our own checkpoints and stage outputs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from hae.configs import flatten, with_settings
from hae.errors import HaeError, require
from hae.methods.geodesic.importing.imported import Imported, Part
from hae.methods.geodesic.importing.stored import Stored
from hae.methods.geodesic.networks.autoencoder import Autoencoder
from hae.methods.geodesic.networks.discriminator import Discriminator
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig
from hae.training.state import write_checkpoint
from hae.training.stored import StoredStage

# In place of a stage's name, in a file of `write_imported`.
GATHERED = "gathered"
STAGES = ("stylegan2", "psp", "hae")


def _weights(stage: StoredStage, root: str, part: Part, build: Callable[[], nn.Module]) -> dict[str, Tensor]:
    """The tensors under `root`, checked against the network that the settings give, and named for `part`."""
    prefix = f"{root}."
    tensors = {key.removeprefix(prefix): tensor for key, tensor in stage.tensors.items() if key.startswith(prefix)}
    weights = Stored(part, tensors).transfer(build, lambda key: key)
    return {f"{part}.{key}": tensor for key, tensor in weights.items()}


def _holds(stage: StoredStage, root: str) -> bool:
    return any(key.startswith(f"{root}.") for key in stage.tensors)


def _with_psp(stage: StoredStage) -> StoredStage:
    """`hae`'s autoencoder, with the generator and the encoder that it was trained between."""
    psp = stage.input("psp")
    encoder = psp.section("psp.encoder") if psp.name == "psp" else stage.section("origin.encoder")
    pair = {key: tensor for key, tensor in psp.tensors.items() if key.startswith(("generator.", "encoder."))}
    return replace(stage, settings=stage.settings | flatten(encoder, "psp.encoder."), tensors=stage.tensors | pair)


def read_own(stage: StoredStage) -> Imported:
    """The networks that the stage would hand on, with those before it that a model needs."""
    require(
        stage.name in (*STAGES, GATHERED),
        f"it is of the stage {stage.name}, and only those of {', '.join(STAGES)} can be imported",
    )
    if stage.name == "hae":
        stage = _with_psp(stage)
    try:
        return _read_networks(stage)
    except (KeyError, TypeError) as error:
        raise HaeError(f"its settings are not those of this release ({error})") from error


def _read_networks(stage: StoredStage) -> Imported:
    data = stage.section("data")
    resolution = data["resolution"]
    generator = GeneratorConfig(**stage.section("stylegan2.generator"))
    size = generator.size or resolution
    shape = 2 * size.bit_length() - 4, generator.width
    averaged = "average" if _holds(stage, "average") else "generator"
    weights = _weights(stage, averaged, "generator", lambda: Generator(generator, resolution))
    imported = Imported("stage", resolution, generator, weights, fit=data["fit"])

    if _holds(stage, "adversary"):
        channels = stage.section("stylegan2.adversary")["channels"]
        judge = _weights(stage, "adversary.discriminator", "discriminator", lambda: Discriminator(channels, size))
        imported = replace(imported, discriminator=channels, training_weights=judge)
    if _holds(stage, "encoder"):
        encoder = EncoderConfig(**stage.section("psp.encoder"))
        weights = weights | _weights(stage, "encoder", "encoder", lambda: Encoder(encoder, resolution, *shape))
        imported = replace(imported, encoder=encoder, weights=weights)
    # `psp` only passes on the autoencoder of --init, which does not fit the encoder that it has trained.
    if _holds(stage, "autoencoder") and stage.name != "psp":
        # The store has only an own loss's name, and the weights need no loss.
        config = with_settings(HaeConfig(), stage.section("hae") | {"own_pixel_loss": None, "own_class_loss": None})
        weights = weights | _weights(stage, "autoencoder", "autoencoder", lambda: Autoencoder(config.network, *shape))
        if stage.step is not None:
            weights["autoencoder.to_code.weight"] *= config.growth_left(stage.step)
        seen_codes = stage.tensors.get("seen_codes.seen_codes")
        imported = replace(imported, autoencoder=config.network, weights=weights, seen_codes=seen_codes)
    return imported


def write_imported(imported: Imported, file: Path) -> None:
    """One checkpoint that needs no store, and from which `read_own` gives the same networks."""
    settings = imported.sizes | {"data.resolution": imported.resolution, "data.fit": imported.fit}
    adversary = {f"adversary.{key}": tensor for key, tensor in imported.training_weights.items()}
    tensors = {f"networks/{key}": tensor for key, tensor in (imported.weights | adversary).items()}
    write_checkpoint(file, tensors, {"step": 0, "facts": {"stage": GATHERED, "settings": settings, "inputs": {}}})
