"""Read the networks of a stage out of a store, or out of a checkpoint, with the settings that they were made with."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from hae import legacy
from hae.configs import digest_of
from hae.errors import HaeError, require
from hae.training.state import read_group, read_header

SUFFIX = ".safetensors"
# An attempt's folder, its outputs, one of those, or one of its checkpoints.
PLACE = re.compile(
    r"(?P<store>.+)/(?P<stage>[^/]+)/(?P<hash>[0-9a-f]{16})(-[^/]+)?/(?P<attempt>\d+-\d{14}-[0-9a-f]+)"
    r"(/out(/[^/]+\.safetensors)?|(?P<checkpoint>/checkpoints/\d+\.safetensors))?/?"
)


@dataclass(frozen=True)
class StoreFiles:
    """A store, wherever it lies.

    Attributes:
        names: From a folder's name to those of all the files under it.
        file: From a name to a local path.
    """

    names: Callable[[str], Iterable[str]]
    file: Callable[[str], Path]

    @classmethod
    def on_disk(cls, folder: str) -> "StoreFiles":
        root = Path(folder)

        def names(under: str) -> list[str]:
            return [file.relative_to(root).as_posix() for file in (root / under).rglob("*")]

        return cls(names, root.joinpath)

    def manifests(self, stage: str) -> Iterator[dict[str, Any]]:
        """Those that are whole, under any key."""
        for name in sorted(self.names(f"{stage}/")):
            if re.search(r"/manifest-\d+\.json$", name):
                try:
                    yield json.loads(self.file(name).read_bytes())
                except ValueError:
                    continue


@dataclass(frozen=True)
class StoredStage:
    """A stage's networks.

    Attributes:
        settings: Dotted, as its key covered them.
        inputs: The digest of each stage that it read.
        tensors: Each name starts with its network's.
        step: For a checkpoint, the step of these weights.
        store: None for a checkpoint that lies elsewhere.
    """

    name: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    tensors: dict[str, Tensor]
    step: int | None
    store: StoreFiles | None

    def section(self, name: str) -> dict[str, Any]:
        """The dotted settings under a name, with those that the key left out."""
        prefix = f"{name}."
        settings = legacy.with_old_values(self.settings)
        return {
            setting.removeprefix(prefix): tuple(value) if isinstance(value, list) else value
            for setting, value in settings.items()
            if setting.startswith(prefix)
        }

    def input(self, stage: str) -> "StoredStage":
        """The outputs of an earlier stage that it read, or the imported networks that stood for them."""
        require(self.store, f"it needs the networks of {stage}, so name it where it lies in its store")
        assert self.store is not None
        for folder in (stage, "weights"):
            for manifest in self.store.manifests(folder):
                if digest_of(manifest["files"]) == self.inputs[stage]:
                    return _read_outputs(self.store, manifest)
        raise HaeError(f"its store no longer has the outputs of {stage} that it was trained on")


def _read_outputs(store: StoreFiles, manifest: dict[str, Any]) -> StoredStage:
    attempt = manifest["attempt"]
    tensors: dict[str, Tensor] = {}
    for name, digest in manifest["files"].items():
        if not name.endswith(SUFFIX):
            continue
        file = store.file(f"{attempt['stage']}/{attempt['key']}/{attempt['name']}/out/{name}")
        with file.open("rb") as opened:
            require(hashlib.file_digest(opened, "sha256").hexdigest() == digest, f"{file} is damaged")
        tensors |= {f"{name.removesuffix(SUFFIX)}.{key}": tensor for key, tensor in load_file(file).items()}
    facts = manifest["facts"]
    return StoredStage(attempt["stage"], facts.get("settings", {}), facts.get("inputs", {}), tensors, None, store)


def _facts_of_a_finished_run(store: StoreFiles, place: re.Match[str]) -> dict[str, Any] | None:
    """A checkpoint of an earlier release holds no settings, but a run of any length had the same networks."""
    for manifest in store.manifests(place["stage"]):
        if manifest["attempt"]["key"].startswith(place["hash"]):
            return manifest["facts"] | {"stage": place["stage"]}
    return None


def _read_checkpoint(file: Path, store: StoreFiles | None, place: re.Match[str] | None) -> StoredStage:
    """With the best weights, if the stage keeps those."""
    header = read_header(file)
    facts = header.get("facts")
    if not facts and store and place:
        facts = _facts_of_a_finished_run(store, place)
    require(facts, "it does not hold its settings: let its stage end, as --STAGE.stop_at does, and name the outputs")
    assert facts is not None
    best = header.get("best")
    tensors = read_group(file, "best" if best else "networks")
    step = best["step"] if best else header["step"]
    return StoredStage(facts["stage"], facts["settings"], facts["inputs"], tensors, step, store)


def is_stored_stage(address: str) -> bool:
    """Whether an absolute path or an address is one for `read_stored_stage`, by its form alone."""
    return address.endswith(SUFFIX) or PLACE.fullmatch(address) is not None


def read_stored_stage(
    address: str,
    open_store: Callable[[str], StoreFiles] = StoreFiles.on_disk,
    local_file: Callable[[str], Path] = Path,
) -> StoredStage:
    """An error's message calls it "it". The two functions take a store's address, and a file's."""
    place = PLACE.fullmatch(address)
    store = open_store(place["store"]) if place else None
    try:
        if place is None or store is None or place["checkpoint"]:
            return _read_checkpoint(local_file(address), store, place)
        for manifest in store.manifests(place["stage"]):
            if manifest["attempt"]["name"] == place["attempt"]:
                return _read_outputs(store, manifest)
    except SafetensorError as error:
        raise HaeError("it is cut short or damaged") from error
    except OSError as error:
        raise HaeError(f"it cannot be opened ({error})") from error
    raise HaeError("that attempt has no finished outputs: name one of the files in its checkpoints/")
