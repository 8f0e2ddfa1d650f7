"""When phases are compiled and captured, when they are checked, and what happens if a check fails."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from hae.compute import Compute
from hae.errors import one_line
from hae.training.compiling import compiling, configure_compiler
from hae.training.graphs import CudaGraphs, Work
from hae.training.loop import Loop
from hae.training.phases import PhaseRunner
from hae.training.restarts import Restart, causes, is_out_of_memory
from hae.training.verification import Comparison, Snapshot

# The steps that must be left to repay a capture, which takes seconds, and compiling, which takes minutes.
LEAST_STEPS_TO_CAPTURE, LEAST_STEPS_TO_COMPILE = 200, 5000
# A layer that starts at zero hides the gradients behind it, so the first steps are plain.
PLAIN_STEPS = 8
# A short trial of a stage has captured R1, the last phase, after 17 steps, and is timed over two more rounds.
STEPS_TO_SETTLE = 49
# Steps between checks. The gap grows fourfold each time, up to the longest.
FIRST_GAP, LONGEST_GAP = 100, 10_000


def plain_restart(reason: str) -> Restart:
    return Restart(f"{reason}; it goes on with plain steps, which are slower", {"compiles": False})


@dataclass(frozen=True)
class Acceleration:
    """How a stage's phases are sped up. By default they are not.

    Attributes:
        compiles: Whether torch.compile is used.
        capture: From work to a function that replays it.
    """

    compiles: bool = False
    capture: Callable[[Work], Work] | None = None

    @classmethod
    def choose(cls, compute: Compute, loop: Loop) -> "Acceleration":
        cuda = compute.device.type == "cuda"
        steps_left = loop.config.last_step - loop.state.step
        if compute.compiles is None:
            compiles = cuda and steps_left >= LEAST_STEPS_TO_COMPILE
            captures = cuda and steps_left >= LEAST_STEPS_TO_CAPTURE
        else:
            compiles = compute.compiles
            captures = cuda and compute.compiles
        capture = CudaGraphs(loop.state.optimisers.values()) if captures else None
        return cls(compiles and not compute.compiler_failed, capture)


class Accelerator:
    """Gives each phase its fast form, and lets it be used only while it does what the plain one does.

    Attributes:
        has_begun: Whether it has started on any phase.
        last_change: The step at which a phase last changed its form. Only later steps show the stage's pace.
    """

    def __init__(
        self, acceleration: Acceleration, runners: Sequence[PhaseRunner], compute: Compute, first_step: int
    ) -> None:
        self.acceleration = acceleration
        self.compute = compute
        self.has_begun = False
        self.last_change = first_step
        self._probe = torch.zeros(4, device=compute.device)
        self._gaps: dict[PhaseRunner, int] = {}
        self._last_review: dict[PhaseRunner, int] = {}
        wanted = acceleration.compiles or acceleration.capture
        self._next_review = dict.fromkeys(runners, first_step + PLAIN_STEPS) if wanted else {}
        if acceleration.compiles:
            configure_compiler()

    def due(self, step: int) -> list[PhaseRunner]:
        """The phases to speed up or check before a step. Each has run plainly, so all its tensors exist."""
        waiting = [runner for runner, review in self._next_review.items() if step >= review]
        return [runner for runner in waiting if runner.has_run and runner.phase.due(step)]

    def _fast_forms(self, runner: PhaseRunner) -> tuple[Work, Work]:
        def accumulate() -> None:
            with compiling() if self.acceleration.compiles else nullcontext():
                runner.plain_accumulate()
            self._probe.normal_()

        capture = self.acceleration.capture
        if capture is None:
            return accumulate, runner.plain_update
        return capture(accumulate), capture(runner.plain_update)

    def _fault(self, runner: PhaseRunner, comparison: Comparison) -> str | None:
        if self.acceleration.capture and comparison.repeats_noise(runner.accumulate, self._probe):
            return "repeats its noise"
        wrong = comparison.wrong_after_pass(runner.accumulate) or comparison.wrong_after_update(runner.update)
        if not wrong:
            return None
        return f"differs from the plain one in {wrong[0]}" + (f" and {len(wrong) - 1} more" if wrong[1:] else "")

    def _fallback(self, runner: PhaseRunner, step: int, fault: str) -> Restart:
        reason = f"at step {step}, the fast form of its phase `{runner.phase.name}` {fault}"
        if runner in self._last_review:
            reason += f", having passed its check at step {self._last_review[runner]}"
        if self.acceleration.compiles and self.acceleration.capture:
            return Restart(f"{reason}; it goes on with graphs of its plain steps", {"compiler_failed": True})
        return plain_restart(reason)

    def review(
        self, runner: PhaseRunner, step: int, tensors: Mapping[str, Tensor], prepare: Callable[[int], None]
    ) -> None:
        """Speed a phase up if it is still plain, and check it.

        `tensors` are all that the phase may change, and are left as they were. `prepare` loads a step's first pass.
        """
        self.has_begun = True
        snapshot = Snapshot(tensors)
        # The trials use other steps' examples, rates and noise than the capture did, so that frozen ones show.
        comparison = Comparison(runner, snapshot, lambda trial: prepare(step + 1 + trial), self.compute.bfloat16)
        is_new = runner not in self._gaps
        try:
            if is_new:
                prepare(step)
                runner.accumulate, runner.update = self._fast_forms(runner)
                self.last_change = step
            fault = self._fault(runner, comparison)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            *_, first_cause = causes(error)
            where = traceback.extract_tb(first_cause.__traceback__)[-1]
            cause = f"{type(first_cause).__name__} in {where.name} of {where.filename}: {one_line(first_cause)[:200]}"
            raise self._fallback(runner, step, f"cannot be built ({cause})") from error
        if fault is not None:
            raise self._fallback(runner, step, fault)
        snapshot.restore()
        self._gaps[runner] = FIRST_GAP if is_new else min(4 * self._gaps[runner], LONGEST_GAP)
        self._last_review[runner] = step
        self._next_review[runner] = step + self._gaps[runner]
