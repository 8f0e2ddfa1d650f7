"""What a run would do: for each stage, the stored result that it can reuse or the reason why not."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hae import legacy
from hae.configs import with_settings
from hae.recipes.recipe import Recipe
from hae.training.stage import Stage
from pipeline.execution.code import code_version
from pipeline.execution.job import Source
from pipeline.execution.keys import stage_key, stage_settings, unpinned_key
from pipeline.store.artifacts import Artifact, Store, digest_of
from pipeline.store.checkpoints import Checkpoint, list_checkpoints, newest_valid, planned_steps

CHANGES_NAMED = 4

log = logging.getLogger(__name__)


def warn_if_outdated(artifact: Artifact) -> None:
    if artifact.facts["source"] != code_version():
        message = "some stages were built by another version of the code, and are reused: --redo STAGE builds one again"
        log.warning(message, extra={"once": True})


def _sections(settings: Mapping[str, Any]) -> set[str]:
    return {name.partition(".")[0] for name in settings if "." in name}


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

    @cached_property
    def key(self) -> str:
        key = stage_key(self.stage, self.recipe, self.input_digests)
        unpinned = unpinned_key(self.stage, self.recipe, self.input_digests)
        if unpinned != key and self.store.storage.listing(self._any_length(unpinned)):
            return unpinned
        return key

    def _any_length(self, key: str) -> str:
        """The prefix in the store of the runs that differ from a key only in where they end."""
        return f"{self.stage.name}/{key.partition('-')[0]}"

    def facts(self) -> dict[str, Any]:
        return {
            "settings": stage_settings(self.stage, self.recipe),
            "inputs": self.input_digests,
            "source": code_version(),
        }

    def reusable(self) -> Artifact | None:
        found = None if self.redo else self.store.find(self.stage.name, self.key)
        if found:
            warn_if_outdated(found)
        return found

    def checkpoints(self, number: int) -> list[Checkpoint]:
        """Those of any attempt, or of a shorter run, that it can go on from. The furthest comes first.

        A redo goes on only from its own interrupted attempts, and only if they ran the present code.
        """
        if not self.stage.train:
            return []
        if self.redo:
            own = [c for c in list_checkpoints(self.store, f"{self.stage.name}/{self.key}/") if c.number == number]
            return [c for c in own if c.source(self.store) == code_version()]
        last_step = self.stage.loop(self.recipe).last_step
        related = list_checkpoints(self.store, self._any_length(self.key))
        return sorted((c for c in related if c.step <= last_step), key=lambda c: (c.step, c.number), reverse=True)

    def checkpoint(self, number: int) -> Checkpoint | None:
        """The furthest of them that is intact."""
        return newest_valid(self.store, self.checkpoints(number))

    def _furthest_step(self, steps: int) -> int:
        """Of the checkpoints of the same stage with so many `steps`."""
        other = replace(self, recipe=self._with_steps(steps))
        return max((c.step for c in list_checkpoints(self.store, self._any_length(other.key))), default=0)

    def _with_steps(self, steps: int) -> Recipe:
        return with_settings(self.recipe, {f"{self.stage.name}.steps": steps})

    def unused_work(self, resumed_step: int) -> str | None:
        """A warning, if a run that differs only in its length has come further than the step where this one begins."""
        if self.redo or not self.stage.train or (self.recipe.origin and self.recipe.origin.hae):
            return None
        name = self.stage.name
        loop = self.stage.loop(self.recipe)
        if resumed_step == loop.last_step:
            return None
        lengths = {loop.steps} if loop.extendable else {loop.steps} | planned_steps(self.store, name)
        furthest, steps = max((self._furthest_step(steps), steps) for steps in lengths)
        passed_over = furthest > loop.last_step if steps == loop.steps else furthest > resumed_step
        if not passed_over:
            return None
        cause = "lies past its end" if furthest > loop.last_step else f"has the schedule of {steps} steps"
        flags = f"--{name}.steps {max(steps, furthest)} --{name}.stop_at {furthest}"
        return (
            f"it starts from step {resumed_step}, as its checkpoint of step {furthest} {cause}. "
            f"That one is kept, and `{flags}` accepts it as it is"
        )

    def reason(self) -> str:
        """Why it would run, found by comparing with the most similar result in the store."""
        if self.redo:
            return "--redo names it"
        nearest = min(map(self._changes_from, self.store.history(self.stage.name)), key=len, default=["never built"])
        damaged = self.store.next_number(self.stage.name, self.key) > 1
        if damaged:
            return "its stored result is damaged"
        if len(nearest) > CHANGES_NAMED:
            nearest = [*nearest[:CHANGES_NAMED], f"and {len(nearest) - CHANGES_NAMED} more"]
        return "; ".join(nearest) or "this release builds it differently"

    def _changes_from(self, artifact: Artifact) -> list[str]:
        name = self.stage.name
        before = legacy.pinned_settings(name, artifact.facts["settings"])
        now = legacy.pinned_settings(name, stage_settings(self.stage, self.recipe))
        # Another set of methods brings or drops whole sections, in which the user has changed nothing.
        added = _sections(now) - _sections(before)
        dropped = _sections(before) - _sections(now)
        changes = [f"it now covers {', '.join(sorted(added))}"] if added else []
        if dropped:
            changes.append(f"it no longer covers {', '.join(sorted(dropped))}")
        for setting in now | before:
            if setting.partition(".")[0] in added | dropped:
                continue
            was = before.get(setting, legacy.OLD_VALUES.get(setting))
            wanted = now.get(setting, legacy.OLD_VALUES.get(setting))
            if was != wanted:
                changes.append(f"{setting} was {was}, now {wanted}")
        for need, digest in legacy.keyed_inputs(name, self.input_digests, now).items():
            if artifact.facts["inputs"].get(need) != digest:
                changes.append(f"its input {need} has changed")
        return changes
