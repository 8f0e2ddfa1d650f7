"""`--from` and `--init`: the checkpoint or model that a run starts from, the settings it brings, and its store copy."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from safetensors.torch import save_file

from hae.configs import build, flatten
from hae.errors import require
from hae.methods.geodesic.importing import Imported, read_checkpoint
from hae.methods.geodesic.importing.models import read_model
from hae.methods.geodesic.importing.origin import Origin
from hae.recipes.recipe import Recipe
from hae.saving.folder import MODEL_FILES
from hae.saving.registry import registered_folder
from pipeline.inputs.files import local_copy
from pipeline.store.artifacts import Artifact, Store, digest_of
from pipeline.store.backends import open_storage, sha256

log = logging.getLogger(__name__)

Kind = TypeVar("Kind", bound=Recipe)


@contextmanager
def _on_disk(address: str) -> Iterator[Path]:
    """A checkpoint file or a model folder."""
    if address.startswith("models:/"):
        with registered_folder(address) as folder:
            yield folder
    elif address.startswith("s3://") and open_storage(address).listing(MODEL_FILES[0]):
        with tempfile.TemporaryDirectory() as scratch:
            for name in MODEL_FILES:
                open_storage(address).get(name, Path(scratch, name))
            yield Path(scratch)
    else:
        yield local_copy(address)


def _read(address: str) -> tuple[Imported, str]:
    """With the digest of its bytes."""
    with _on_disk(address) as path:
        imported = read_model(path) if path.is_dir() else read_checkpoint(path)
        files = [path / name for name in MODEL_FILES] if path.is_dir() else [path]
        return imported, digest_of(list(map(sha256, files)))[:16]


@dataclass(frozen=True)
class Start:
    """What the flag names, once it is read. Settings go by the names of their flags."""

    imported: Imported
    digest: str
    tuned: bool

    @classmethod
    def read(cls, address: str, tuned: bool) -> "Start":
        return cls(*_read(address), tuned)

    @property
    def sizes(self) -> dict[str, Any]:
        """The settings that its weights fix."""
        found = self.imported
        sections = {
            "stylegan2.generator": found.generator,
            "psp.encoder": found.encoder,
            "hae.network": found.autoencoder,
        }
        sizes = flatten({name: asdict(section) for name, section in sections.items() if section})
        if found.discriminator:
            sizes["stylegan2.adversary.channels"] = list(found.discriminator)
        return sizes | {"stylegan2.generator.size": found.generator.size or found.resolution}

    def defaults(self, preset: Recipe) -> dict[str, Any]:
        """In place of the preset's. Any other start of a network would overwrite the weights."""
        found, channels = self.imported, list(preset.stylegan2.adversary.channels)
        values: dict[str, Any] = {
            "data.resolution": max(min(preset.data.resolution, found.resolution), 32),
            "stylegan2.adversary.channels": channels + channels[-1:] * (len(found.generator.channels) - len(channels)),
            "psp.encoder.shortcut": False,
        }
        if not self.tuned:
            values |= {"psp.tune_generator": False, "generate.method": "geodesic"}
            if "geodesic" in preset.methods:
                values["methods"] = ["geodesic"]
        if found.encoder:
            values |= {"data.resolution": found.resolution, "data.fit": found.fit, "psp.arcface_start": False}
            values |= {"psp.tune_generator": True} if found.encoder.shortcut else {}
        if found.autoencoder:
            values |= {"hae.principal_start": False, "hae.rim_start": False, "hae.inner_start": False}
        return values | self.sizes

    def settle(self, kind: type[Kind], values: dict[str, Any]) -> Kind:
        """The settings that the parser gave, checked against the weights, and with their `origin`."""
        given, size = flatten(values), "stylegan2.generator.size"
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


def stored_origin(store: Store, origin: Origin) -> Artifact | None:
    return store.find("weights", f"origin-{origin.digest}")


def ensure_origin(store: Store, origin: Origin, address: str) -> Artifact:
    """Put its networks in the store if they are not there, each in a file as the stage that trains it would."""
    if found := stored_origin(store, origin):
        return found
    log.info("importing %s", address)
    (imported, digest), key = _read(address), f"origin-{origin.digest}"
    require(digest == origin.digest, f"{address} changed while it was read: run the command again")

    def write(out: Path) -> None:
        for name in (*imported.networks, "discriminator"):
            # Copies, as a file's tensors may share their memory.
            if weights := {key: tensor.contiguous().clone() for key, tensor in imported.part(name).items()}:
                save_file(weights, out / f"{name}.safetensors")

    return store.add("weights", key, write)
