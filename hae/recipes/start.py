"""`--from` and `--init`: the settings that a checkpoint or a model brings to a recipe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from safetensors.torch import save_file

from hae.configs import build, flatten
from hae.edits.method import Method
from hae.errors import require
from hae.methods import METHODS, PAPERS_METHOD
from hae.methods.geodesic.importing import Imported
from hae.methods.geodesic.importing.origin import Origin
from hae.networks.pretrained import save_weights
from hae.recipes.recipe import Recipe

Kind = TypeVar("Kind", bound=Recipe)


def _papers_sizes(imported: Imported) -> dict[str, Any]:
    """The settings that the weights of the paper's networks fix."""
    return imported.sizes | {"stylegan2.generator.size": imported.generator.size or imported.resolution}


def _papers_defaults(imported: Imported, preset: Recipe, tuned: bool) -> dict[str, Any]:
    """Any other start of a network would overwrite the weights."""
    channels = list(preset.stylegan2.adversary.channels)
    values: dict[str, Any] = {
        "data.resolution": max(min(preset.data.resolution, imported.resolution), 32),
        "stylegan2.adversary.channels": channels + channels[-1:] * (len(imported.generator.channels) - len(channels)),
        "psp.encoder.shortcut": False,
    }
    if not tuned:
        values |= {"psp.tune_generator": False, "generate.method": PAPERS_METHOD}
        if PAPERS_METHOD in preset.methods:
            values["methods"] = [PAPERS_METHOD]
    if imported.encoder:
        values |= {"data.resolution": imported.resolution, "data.fit": imported.fit, "psp.arcface_start": False}
        values |= {"psp.tune_generator": True} if imported.encoder.shortcut else {}
    if imported.autoencoder:
        values |= {"hae.principal_start": False, "hae.rim_start": False, "hae.inner_start": False}
    return values


@dataclass(frozen=True)
class Start:
    """What the flag names, once it is read. Settings go by the names of their flags.

    Attributes:
        imported: The paper's networks, if it holds any.
        methods: Those of its other methods that a run can take over whole.
    """

    imported: Imported | None
    methods: Mapping[str, Method]
    digest: str
    tuned: bool

    def write_networks(self, out: Path) -> None:
        """Each in a file, as the stage that trains it would write it."""
        for name, method in self.methods.items():
            save_weights(method, out / f"{name}.safetensors")
        if self.imported is None:
            return
        for part in (*self.imported.networks, "discriminator"):
            # Copies, as a file's tensors may share their memory.
            weights = {key: tensor.contiguous().clone() for key, tensor in self.imported.part(part).items()}
            if weights:
                save_file(weights, out / f"{part}.safetensors")

    @property
    def sizes(self) -> dict[str, Any]:
        """The settings that its weights fix."""
        sizes = _papers_sizes(self.imported) if self.imported else {}
        for name, method in self.methods.items():
            fixed_by_weights = METHODS[name].implementation.fixed_by_weights
            assert fixed_by_weights is not None
            sizes |= fixed_by_weights(method.config)
        return sizes

    def _papers_networks(self, methods: Collection[str]) -> Imported | None:
        """They are passed over if a run with these methods has no use for them, and it holds something else."""
        return self.imported if PAPERS_METHOD in methods or not self.methods else None

    def defaults(self, preset: Recipe) -> dict[str, Any]:
        """In place of the preset's."""
        imported = self._papers_networks(preset.methods)
        values = _papers_defaults(imported, preset, self.tuned) if imported else {}
        if self.methods:
            values["methods"] = list(dict.fromkeys([*values.get("methods", preset.methods), *self.methods]))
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
        taken = tuple(name for name in self.methods if name in given["methods"])
        imported = self._papers_networks(given["methods"])
        if imported is None:
            require(taken, f"--from and --init need {' or '.join(self.methods)} among the methods")
            return replace(build(kind, values), origin=Origin(self.digest, taken, self.tuned))
        fitted = imported.for_images(given["data.resolution"])
        values["stylegan2"]["generator"]["size"] = fitted.generator.size
        settings = build(kind, values)
        kept = settings.hae if fitted.autoencoder and not self.tuned else None
        networks = (*fitted.networks, *taken)
        return replace(settings, origin=Origin(self.digest, networks, self.tuned, fitted.encoder, kept))
