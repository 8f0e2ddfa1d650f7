"""A stage's job, with its inputs in the store."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hae.data.dataset import DataConfig
from hae.training.job import Job
from pipeline.store.artifacts import Artifact, Store


@dataclass(frozen=True)
class Source:
    """The user's data, listed and split but not yet decoded.

    Attributes:
        path: A folder or file on the driver's node, or None for the glyphs.
        digest: Of the files' names and bytes.
        roles: Each class's role.
        counts: Each class's number of images.
    """

    path: Path | None
    digest: str
    roles: dict[str, Any]
    counts: dict[str, int] = field(default_factory=dict)

    def mirrors(self, config: DataConfig) -> bool:
        """Before `auto` is measured."""
        return self.path is not None if config.mirror is None else bool(config.mirror)

    def all_seen(self) -> "Source":
        return replace(self, roles=dict.fromkeys(self.roles, "seen"))


@dataclass(frozen=True)
class StoreJob(Job[Any]):
    """It can be sent to any node, which fetches an input when it is first asked for. A trial's config is a recipe."""

    inputs: Mapping[str, Artifact]
    store: Store
    source: Source | None = None

    def input(self, name: str) -> Path:
        return self.folders[name] if name in self.folders else self.store.fetch(self.inputs[name])

    def files(self, name: str) -> Collection[str]:
        return super().files(name) or (self.inputs[name].files if name in self.inputs else ())
