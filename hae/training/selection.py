"""Measure a loop's progress, keep its best state, and end it when it no longer improves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch

from hae.errors import require, require_at_least
from hae.training.batches import LoopConfig
from hae.training.distributed import ProcessGroup
from hae.training.state import Best, State


@dataclass(frozen=True, kw_only=True)
class SelectingLoopConfig(LoopConfig):
    """A loop that may hand on an earlier state than its last.

    Args:
        best_every: Measure the networks every so many steps, and hand on the best. 0 hands on the last.
        patience: End once so many of those measurements in a row have not beaten the best. By default it never does.
    """

    # The name of the figure that it measures.
    measured: ClassVar[str]

    best_every: int = 0
    patience: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, best_every=self.best_every)
        if self.patience is not None:
            require_at_least(1, patience=self.patience)
            require(self.best_every, "patience counts the measurements of best_every, which is 0: set that too")

    @property
    def log_every(self) -> int:
        """Steps between the measurements that are only logged, which are no part of a key. 0 makes none."""
        raise NotImplementedError


@dataclass(frozen=True)
class Measure:
    """A figure of a loop's networks, where lower is better.

    Attributes:
        value: Measures the present weights. It must leave them as they are.
    """

    value: Callable[[], float]
    config: SelectingLoopConfig

    @property
    def name(self) -> str:
        return self.config.measured


def _is_multiple(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0


class Selection:
    """One worker's part. Only the first measures, and holds the best weights. With no measure, it does nothing."""

    def __init__(self, measure: Measure | None, state: State, group: ProcessGroup, device: torch.device) -> None:
        self.measure = measure
        self.state = state
        self.group = group
        self.device = device

    def _competes(self, step: int) -> bool:
        return self.measure is not None and _is_multiple(step, self.measure.config.best_every)

    def due(self, step: int) -> bool:
        """Whether the networks are measured after so many steps."""
        is_logged = self.measure is not None and _is_multiple(step, self.measure.config.log_every)
        return is_logged or self._competes(step)

    @property
    def out_of_patience(self) -> bool:
        """It follows from the state alone, so all workers agree, and so does a resumed run."""
        best = self.state.best
        if self.measure is None or self.measure.config.patience is None or best is None:
            return False
        config = self.measure.config
        return (self.state.step - best.step) // config.best_every >= self.measure.config.patience

    @torch.no_grad()
    def _value(self) -> float:
        assert self.measure is not None
        value = self.measure.value()
        return value if math.isfinite(value) else math.inf

    def after_step(self) -> dict[str, float]:
        """Measure if that is due, and return what to log. All workers call it together, with the same weights."""
        if self.measure is None or not self.due(self.state.step):
            return {}
        is_first = self.group.rank == 0
        (value,) = self.group.largest([self._value() if is_first else -math.inf], self.device)
        if value == math.inf:
            return {}
        best = self.state.best
        if self._competes(self.state.step) and (best is None or value < best.value):
            weights = self.state.networks.state_dict() if is_first else {}
            copies = {key: tensor.to("cpu", copy=True) for key, tensor in weights.items()}
            self.state.best = Best(self.state.step, value, copies)
        return {self.measure.name: value}

    def go_back_to_best(self) -> list[str]:
        """Make the best state the present one, for the export, and return notes for the user.

        The last step always competes here, and not in a checkpoint, which a longer run may go on from.
        """
        best = self.state.best
        if self.measure is None or best is None:
            return []
        name = self.measure.name
        last_step = self.state.step
        notes = []
        if self.out_of_patience:
            notes.append(f"it ended at step {last_step}, as its {name} no longer improved")
        if best.step == last_step or (not self._competes(last_step) and self._value() < best.value):
            return [f"it hands on its last step, {last_step}, whose {name} is the lowest"]
        self.state.networks.load_state_dict(best.weights)
        self.state.step = best.step
        return [*notes, f"it hands on step {best.step} of {last_step}, whose {name} of {best.value:.4g} is the lowest"]
