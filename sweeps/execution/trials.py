"""A trial, and its results in the store. The store alone says what is finished, which is how a sweep resumes."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from hae import legacy
from pipeline.execution.code import code_version
from pipeline.execution.job import StoreJob
from pipeline.execution.keys import settings_of
from pipeline.store.artifacts import Artifact, Store, digest_of

# Raise it when a change of code must invalidate stored trials.
VERSION = 1
# The same for those that score images.
SCORES_VERSION = 2
FOLDER = "trials"

log = logging.getLogger(__name__)

Params = dict[str, Any]
State = Literal["finished", "stopped", "failed"]


@dataclass(frozen=True)
class Outcome:
    """What a trial has found, at its end or at a rung on the way.

    Attributes:
        values: Its numbers. An interval's ends are named `<score>_low` and `<score>_high`.
        pictures: By name. `samples` is the grid that the dashboards show.
        curve: Further rows of numbers, one for each edit that it tried.
        details: Any other plain values.
    """

    values: dict[str, float]
    pictures: dict[str, Image.Image]
    curve: list[dict[str, float]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One point of a study, which can be sent to any node.

    Attributes:
        name: Stands for `work` in the key, so it must not change once results are stored.
        params: What the study varies.
        work: Given the trial, and a function that takes the number and the outcome of each earlier rung.
        settings: Whatever else `work` reads, as plain values.
        sections: The parts of the job's recipe that `work` reads.
        rungs: How many outcomes it gives, the last included.
        retrain_before: A model that was begun before this timestamp is trained again.
    """

    name: str
    params: Params
    job: StoreJob
    work: Callable[["Trial", Callable[[int, Outcome], None]], Outcome]
    settings: Mapping[str, Any] = field(default_factory=dict)
    sections: tuple[str, ...] = ()
    rungs: int = 1
    retrain_before: str = ""
    checkpoint_seconds: float = 60.0

    @property
    def key(self) -> str:
        inputs = {name: artifact.digest for name, artifact in self.job.inputs.items()}
        work = [*legacy.keyed_trial_name(self.name), VERSION]
        if "metrics" in self.sections:
            work.append(SCORES_VERSION)
        params = legacy.keyed_trial_params(self.params)
        recipe = settings_of(self.job.config, self.sections)
        return digest_of([work, params, dict(self.settings), recipe, inputs, self.rungs])[:16]

    @property
    def stop_mark(self) -> str:
        """The name in the store that says that the scheduler has ended this trial."""
        return f"{FOLDER}/{self.key}-stopped"

    def stored(self) -> Iterator[tuple[int, Artifact]]:
        for rung in range(1, self.rungs + 1):
            artifact = self.job.store.find(FOLDER, f"{self.key}-{rung}")
            if artifact:
                yield rung, artifact

    def save(self, rung: int, outcome: Outcome, seconds: float) -> Artifact:
        facts = {"params": self.params, "seconds": round(seconds, 1), "source": code_version()}

        def write(out: Path) -> None:
            numbers = {"values": outcome.values, "curve": outcome.curve, "details": outcome.details}
            Path(out, "outcome.json").write_text(json.dumps(numbers))
            for name, picture in outcome.pictures.items():
                picture.save(Path(out, f"{name}.png"))

        return self.job.store.add(FOLDER, f"{self.key}-{rung}", write, facts)

    def forget(self) -> None:
        for name in self.job.store.storage.listing(f"{FOLDER}/{self.key}-"):
            self.job.store.storage.delete(name)


@dataclass(frozen=True)
class Search:
    """What to try.

    Attributes:
        trial_for: Makes the trial of one of Tune's configs. It is sent to the workers.
        points: The configs that come first. Without `suggest`, they are all.
        suggest: Draws a config from an Optuna trial, up to `count` in all. ASHA then stops those of a low `score`.
        reduction: Each rung has this many times the steps of the last, and ASHA passes one in so many.
        proposed: Told of each config before its trial starts.
    """

    trial_for: Callable[[Params], Trial]
    points: list[Params]
    suggest: Callable[[Any], None] | None = None
    count: int = 0
    rungs: int = 1
    reduction: int = 2
    seed: int = 0
    proposed: Callable[[Params], None] = lambda _: None

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> "Search":
        return cls(lambda config: trials[config["place"]], [{"place": place} for place in range(len(trials))])


def _read(store: Store, artifact: Artifact) -> dict[str, Any]:
    return json.loads((store.fetch(artifact) / "outcome.json").read_text())


def carry_out(trial: Trial, report: Callable[[int, Mapping[str, float]], None]) -> None:
    """Report each rung's values in turn: those in the store and then, unless the trial had ended, new ones.

    `report` raises if the trial must stop.
    """
    store = trial.job.store
    started = time.monotonic()
    reached = 0
    earlier_seconds = 0.0
    for reached, artifact in trial.stored():
        earlier_seconds = artifact.facts["seconds"]
        report(reached, _read(store, artifact)["values"])
    if reached == trial.rungs or (reached and store.storage.read(trial.stop_mark) is not None):
        return

    def reach(rung: int, outcome: Outcome) -> None:
        if rung > reached:
            saved = trial.save(rung, outcome, earlier_seconds + time.monotonic() - started)
            report(rung, _read(store, saved)["values"])

    reach(trial.rungs, trial.work(trial, reach))


@dataclass(frozen=True)
class Result:
    """A trial that has ended. `history` has each rung's values; the other results are the last rung's."""

    trial: Trial
    state: State
    history: dict[int, dict[str, float]] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)
    artifact: Artifact | None = None
    error: str | None = None
    seconds: float = 0.0

    @classmethod
    def read(cls, trial: Trial) -> "Result | None":
        store = trial.job.store
        stored = dict(trial.stored())
        if not stored or (trial.rungs not in stored and store.storage.read(trial.stop_mark) is None):
            return None
        outcomes = {rung: _read(store, artifact) for rung, artifact in stored.items()}
        history = {rung: outcome["values"] for rung, outcome in outcomes.items()}
        last = max(stored)
        state: State = "finished" if last == trial.rungs else "stopped"
        return cls(trial, state, history, outcomes[last]["curve"], stored[last], seconds=stored[last].facts["seconds"])

    @property
    def params(self) -> Params:
        return self.trial.params

    @property
    def values(self) -> dict[str, float]:
        return self.history[max(self.history)] if self.history else {}

    @property
    def label(self) -> str:
        return ", ".join(
            f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in self.params.items()
            if value is not None
        )

    def details(self) -> dict[str, Any]:
        assert self.artifact is not None
        return _read(self.trial.job.store, self.artifact)["details"]

    def picture(self, name: str = "samples") -> Path:
        assert self.artifact is not None
        return self.trial.job.store.fetch(self.artifact) / f"{name}.png"


def finished(results: Sequence[Result], **params: Any) -> list[Result]:
    """The trials that ran to their end, with the given parameters."""
    return [r for r in results if r.state == "finished" and all(r.params[name] == v for name, v in params.items())]


def warn_of_changed_code(results: Sequence[Result]) -> None:
    if any(r.artifact and r.artifact.facts["source"] != code_version() for r in results):
        log.warning(
            "some of these trials ran on another version of the code: --redo trials runs them again, "
            "and --redo STAGE trains their models again too"
        )
