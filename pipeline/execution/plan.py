"""What a run would do: for each stage, the stored result that it can reuse or the reason why not."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hae.recipes.recipe import Recipe
from pipeline.execution.code import code_version, source_digest
from pipeline.execution.job import Source
from pipeline.execution.stage import Stage
from pipeline.store.artifacts import Artifact, Store, digest_of
from pipeline.store.checkpoints import Checkpoint, list_checkpoints, newest_valid

log = logging.getLogger(__name__)


def warn_if_outdated(stage: Stage, artifact: Artifact) -> None:
    if artifact.facts["source"] != source_digest(stage.module):
        message = "%s: its code has changed since it was built; --redo %s builds it again"
        log.warning(message, stage.name, stage.name, extra={"once": True})


@dataclass(frozen=True)
class Plan:
    """One stage whose inputs are all known."""

    stage: Stage
    recipe: Recipe
    store: Store
    source: Source
    inputs: Mapping[str, Artifact]
    redo: bool

    @property
    def input_digests(self) -> dict[str, str]:
        source = {} if self.stage.needs else {"images": self.source.digest, "split": digest_of(self.source.roles)}
        return source | {name: artifact.digest for name, artifact in self.inputs.items()}

    @property
    def key(self) -> str:
        return self.stage.key(self.recipe, self.input_digests)

    def facts(self) -> dict[str, Any]:
        return {
            "settings": self.stage.settings(self.recipe),
            "inputs": self.input_digests,
            "source": source_digest(self.stage.module),
            "code": code_version(),
        }

    def reusable(self) -> Artifact | None:
        found = None if self.redo else self.store.find(self.stage.name, self.key)
        if found:
            warn_if_outdated(self.stage, found)
        return found

    def checkpoint(self, number: int) -> Checkpoint | None:
        """The furthest that any attempt, or a shorter run, has come.

        A redo goes on only from its own interrupted attempts, and only if they ran the present code.
        """
        if not self.stage.train:
            return None
        name, steps = self.stage.name, self.stage.loop(self.recipe).steps
        if self.redo:
            own = [c for c in list_checkpoints(self.store, f"{name}/{self.key}/") if c.number == number]
            found = [c for c in own if c.source(self.store) == source_digest(self.stage.module)]
        else:
            related = list_checkpoints(self.store, f"{name}/{self.key.partition('-')[0]}")
            found = sorted((c for c in related if c.step <= steps), key=lambda c: (c.step, c.number), reverse=True)
        return newest_valid(self.store, found)

    def reason(self) -> str:
        """Why it would run, found by comparing with the most similar result in the store."""
        if self.redo:
            return "--redo names it"
        now = self.facts()

        def changes(artifact: Artifact) -> list[str]:
            before, was, wanted = artifact.facts, artifact.facts["settings"], now["settings"]
            settings = [
                f"{name} was {was.get(name, 'its default')}, now {wanted.get(name, 'its default')}"
                for name in wanted | was
                if was.get(name) != wanted.get(name)
            ]
            inputs = [name for name, digest in now["inputs"].items() if before["inputs"].get(name) != digest]
            return settings + [f"its input {name} has changed" for name in inputs]

        nearest = min(map(changes, self.store.history(self.stage.name)), key=len, default=["never built"])
        damaged = self.store.next_number(self.stage.name, self.key) > 1
        return "its stored result is damaged" if damaged else "; ".join(nearest) or "this release builds it differently"
