"""Compare a compiled or captured phase with the plain one, from the same state, examples and noise."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from hae.training.graphs import Work
from hae.training.phases import PhaseRunner

# Shares of the length of the plain result. An update is not compiled, so its kernels are the same.
PASS_TOLERANCE, UPDATE_TOLERANCE = 0.02, 1e-3
# Some gradients are mostly rounding error. So a pass may also be off by this multiple of the change that comes
# of disturbing the weights in their last bit.
ROUNDING_ALLOWANCE = 2
LAST_BIT = {"bfloat16": 2**-8, "float32": 2**-20}
# A fault shows in every trial. By bad luck in rounding, a gradient of one number fails up to a third of them.
TRIALS = 16

Changes = dict[str, Tensor]


class Snapshot:
    """The values of some tensors, which it puts back in place: a graph holds their addresses."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = {name: tensor.detach() for name, tensor in tensors.items()}
        self.saved = {name: tensor.clone() for name, tensor in self.tensors.items()}

    def restore(self, changes: Changes | None = None) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(self.saved[name])
        for name, change in (changes or {}).items():
            self.tensors[name] += change

    def changes(self) -> Changes:
        """What has been added to each tensor that is no longer as it was."""
        moved = [name for name, tensor in self.tensors.items() if not torch.equal(tensor, self.saved[name])]
        return {name: self.tensors[name] - self.saved[name] for name in moved}


def _length(change: Tensor | int) -> float:
    return float(torch.as_tensor(change).float().norm())


def _distances(changes: Changes, others: Changes) -> dict[str, float]:
    return {name: _length(changes.get(name, 0) - others.get(name, 0)) for name in changes | others}


def _beyond(tolerance: float, plain: Changes, errors: Mapping[str, float], slack: Mapping[str, float]) -> list[str]:
    """The names whose error is too large, or NaN."""
    allowed = {name: tolerance * _length(plain.get(name, 0)) + slack.get(name, 0) for name in errors}
    return [name for name, error in errors.items() if not error <= allowed[name]]


class Comparison:
    """`prepare` takes a trial's number, and loads the examples, rates and seed for it."""

    def __init__(self, runner: PhaseRunner, snapshot: Snapshot, prepare: Callable[[int], None], bfloat16: bool) -> None:
        self.runner = runner
        self.snapshot = snapshot
        self.prepare = prepare
        self.last_bit = LAST_BIT["bfloat16" if bfloat16 else "float32"]

    def _changes(self, work: Work, trial: int, start: Changes | None = None) -> Changes:
        self.snapshot.restore(start)
        self.prepare(trial)
        work()
        return self.snapshot.changes()

    def _disturbed_pass(self, trial: int) -> None:
        # A generator of its own, so that the pass draws the noise that it would have drawn.
        generator = torch.Generator(self.runner.feed.device).manual_seed(trial)
        with torch.no_grad():
            for descent in self.runner.descents.values():
                for weight in descent.parameters:
                    weight *= torch.empty_like(weight).normal_(1, self.last_bit, generator=generator)
        self.runner.plain_accumulate()

    def _wrong_after_pass(self, accumulate: Work, trial: int) -> list[str]:
        plain = self._changes(self.runner.plain_accumulate, trial)
        fast = self._changes(accumulate, trial)
        errors = _distances(plain, fast)
        vanished = plain.keys() - fast.keys()
        del fast
        if not _beyond(PASS_TOLERANCE, plain, errors, {}):
            return []
        rounding = _distances(plain, self._changes(partial(self._disturbed_pass, trial), trial))
        # No rounding makes a whole gradient exactly zero.
        slack = {name: ROUNDING_ALLOWANCE * error for name, error in rounding.items() if name not in vanished}
        return _beyond(PASS_TOLERANCE, plain, errors, slack)

    def wrong_after_pass(self, accumulate: Work) -> list[str]:
        """The gradients and other tensors that differ in every trial."""
        suspects = self._wrong_after_pass(accumulate, 0)
        for trial in range(1, TRIALS):
            if suspects:
                again = self._wrong_after_pass(accumulate, trial)
                suspects = [name for name in suspects if name in again]
        return suspects

    def wrong_after_update(self, update: Work) -> list[str]:
        """The weights and other tensors that differ. Both updates are given the plain pass's gradients."""
        gradients = self._changes(self.runner.plain_accumulate, 0)
        plain = self._changes(self.runner.plain_update, 0, gradients)
        errors = _distances(plain, self._changes(update, 0, gradients))
        return _beyond(UPDATE_TOLERANCE, plain, errors, {})

    def repeats_noise(self, accumulate: Work, probe: Tensor) -> bool:
        """Whether two trials leave the same values in `probe`, which the pass fills with noise."""
        self._changes(accumulate, 0)
        first = probe.clone()
        self._changes(accumulate, 1)
        return torch.equal(first, probe)
