"""`--from` and `--init`: the settings that a checkpoint or a model brings to a recipe."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from safetensors.torch import save_file

from hae.configs import build, flatten
from hae.errors import require
from hae.methods.geodesic.importing import Imported
from hae.methods.geodesic.importing.origin import Origin
from hae.recipes.recipe import Recipe

Kind = TypeVar("Kind", bound=Recipe)


@dataclass(frozen=True)
class Start:
    """What the flag names, once it is read. Settings go by the names of their flags."""

    imported: Imported
    digest: str
    tuned: bool

    def write_networks(self, out: Path) -> None:
        """Each in a file, as the stage that trains it would write it."""
        for name in (*self.imported.networks, "discriminator"):
            # Copies, as a file's tensors may share their memory.
            weights = {key: tensor.contiguous().clone() for key, tensor in self.imported.part(name).items()}
            if weights:
                save_file(weights, out / f"{name}.safetensors")

    @property
    def sizes(self) -> dict[str, Any]:
        """The settings that its weights fix."""
        imported = self.imported
        sections = {
            "stylegan2.generator": imported.generator,
            "psp.encoder": imported.encoder,
            "hae.network": imported.autoencoder,
        }
        sizes = flatten({name: asdict(section) for name, section in sections.items() if section})
        if imported.discriminator:
            sizes["stylegan2.adversary.channels"] = list(imported.discriminator)
        return sizes | {"stylegan2.generator.size": imported.generator.size or imported.resolution}

    def defaults(self, preset: Recipe) -> dict[str, Any]:
        """In place of the preset's. Any other start of a network would overwrite the weights."""
        imported = self.imported
        channels = list(preset.stylegan2.adversary.channels)
        values: dict[str, Any] = {
            "data.resolution": max(min(preset.data.resolution, imported.resolution), 32),
            "stylegan2.adversary.channels": channels
            + channels[-1:] * (len(imported.generator.channels) - len(channels)),
            "psp.encoder.shortcut": False,
        }
        if not self.tuned:
            values |= {"psp.tune_generator": False, "generate.method": "geodesic"}
            if "geodesic" in preset.methods:
                values["methods"] = ["geodesic"]
        if imported.encoder:
            values |= {"data.resolution": imported.resolution, "data.fit": imported.fit, "psp.arcface_start": False}
            values |= {"psp.tune_generator": True} if imported.encoder.shortcut else {}
        if imported.autoencoder:
            values |= {"hae.principal_start": False, "hae.rim_start": False, "hae.inner_start": False}
        return values | self.sizes

    def settle(self, kind: type[Kind], values: dict[str, Any]) -> Kind:
        """The settings that the parser gave, checked against the weights, and with their `origin`."""
        given = flatten(values)
        size = "stylegan2.generator.size"
        for name, value in self.sizes.items():
            require(
                given[name] == value or (name == size and given[name] is None),
                f"{name} is {value} in the weights of {'--init' if self.tuned else '--from'}, and cannot be changed",
            )
        fitted = self.imported.for_images(given["data.resolution"])
        values["stylegan2"]["generator"]["size"] = fitted.generator.size
        settings = build(kind, values)
        kept = settings.hae if fitted.autoencoder and not self.tuned else None
        return replace(settings, origin=Origin(self.digest, fitted.networks, self.tuned, fitted.encoder, kept))
