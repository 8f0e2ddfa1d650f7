"""Pretrained networks, from a download or a named file into the store."""

import logging
import shutil
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import get_args

from hae.errors import HaeError, require
from hae.methods import METHODS
from hae.networks.extractors import Dinov2, Inception
from hae.networks.perceptual import PerceptualName, perceptual_distance
from hae.networks.pretrained import NAMED_ONLY, Pretrained, WeightsConfig, download, published_at
from pipeline.inputs.files import local_copy
from pipeline.store.artifacts import Artifact, Store
from pipeline.store.backends import sha256

log = logging.getLogger(__name__)


def _named_file(name: Pretrained, config: WeightsConfig) -> Path | None:
    address = getattr(config, name)
    if address is None:
        return None
    try:
        file = local_copy(address)
        require(file.is_file(), f"no such file: {address}")
    except HaeError as error:
        raise HaeError(f"--weights.{name}: {error}. It is published at {published_at(name)}") from error
    return file


def _weights_key(name: Pretrained, file: Path | None) -> str:
    return name if file is None else f"{name}-{sha256(file)[:16]}"


def stored_weights(store: Store, name: Pretrained, config: WeightsConfig) -> Artifact | None:
    return store.find("weights", _weights_key(name, _named_file(name, config)))


def missing_weights(store: Store, names: Collection[Pretrained], config: WeightsConfig) -> list[str]:
    """A line for each network that cannot be had, with where it is published. The others are downloaded if need be."""
    missing = []
    for name in sorted(names):
        try:
            if not _named_file(name, config) and not stored_weights(store, name, config):
                if name not in NAMED_ONLY:
                    log.info("fetching the %s weights", name, extra={"once": True})
                download(name)
        except HaeError as error:
            missing.append(str(error))
    return missing


def _prove_loadable(name: Pretrained, file: Path) -> None:
    loaders: dict[str, Callable[[Path], object]] = {"dinov2": partial(Dinov2, size=14), "inception": Inception}
    loaders |= {network: partial(perceptual_distance, network) for network in get_args(PerceptualName)}
    for declaration in METHODS.values():
        loaders |= declaration.implementation.loaders
    loaders[name](file)


def ensure_weights(store: Store, name: Pretrained, config: WeightsConfig) -> Artifact:
    """Put a network in the store if it is not there. Workers read it from the store alone."""
    named = _named_file(name, config)
    key = _weights_key(name, named)
    stored = store.find("weights", key)
    if stored:
        return stored
    file = named or download(name)
    _prove_loadable(name, file)
    return store.add("weights", key, lambda out: shutil.copyfile(file, out / f"weights{file.suffix}"))
