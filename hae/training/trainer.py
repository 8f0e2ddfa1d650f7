"""The training step of every loop."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from hae.compute import Compute
from hae.errors import NonFiniteError
from hae.seeding import seed_device
from hae.training.acceleration import Acceleration, Accelerator, plain_restart
from hae.training.distributed import ProcessGroup
from hae.training.feed import Batch, Feed
from hae.training.loop import Loop, Schedule
from hae.training.phases import Descent, PhaseRunner
from hae.training.restarts import Restart, is_out_of_memory


def _scheduled_rates(loop: Loop, device: torch.device) -> list[Schedule]:
    """Give each optimiser its rates as tensors. A graph would keep a float's value for ever."""

    def rate(peak: float, step: int) -> float:
        return peak * loop.config.rate_factor(step)

    schedules = []
    for optimiser in loop.state.optimisers.values():
        for group in optimiser.param_groups:
            schedules.append(Schedule(partial(rate, group.setdefault("peak_lr", group["lr"])), device))
            group["lr"] = schedules[-1].value
    return schedules


class Trainer:
    """Takes a loop's steps on one worker. Restore any checkpoint first: this takes hold of the state's tensors.

    Iterating over it takes the remaining steps, and yields each one's losses.

    Attributes:
        searches: Whether cuDNN times its kernels for each new shape, which takes up to a minute in all.
    """

    def __init__(
        self,
        loop: Loop,
        seed: int,
        compute: Compute,
        group: ProcessGroup | None = None,
        acceleration: Acceleration | None = None,
    ) -> None:
        self.loop = loop
        self.state = loop.state
        self.seed = seed
        self.compute = compute
        self.group = group or ProcessGroup()
        self.acceleration = acceleration or Acceleration.choose(compute, loop)
        self.searches = self.acceleration.compiles
        self.schedules = [*loop.schedules, *_scheduled_rates(loop, compute.device)]

        config = loop.config
        self.pass_size = config.pass_size(self.group.size, compute.device.type == "cuda", compute.largest_pass)
        passes = range(self.group.rank, config.batch // self.pass_size, self.group.size)
        self.feed = Feed(loop.examples, config.batch, self.pass_size, passes, seed, compute.device)
        self.feed.keep_on_device(config.last_step - self.state.step)

        descents = {name: Descent(optimiser, loop.max_grad_norm) for name, optimiser in self.state.optimisers.items()}
        phases = [phase for phase in loop.phases if self.pass_size < config.batch or not phase.split_only]
        self.runners = [PhaseRunner(phase, descents, self.feed) for phase in phases]
        self.accelerator = Accelerator(self.acceleration, self.runners, compute, self.state.step)

    @property
    def finished(self) -> bool:
        return self.state.step >= self.loop.config.last_step

    @property
    def may_compile(self) -> bool:
        """Whether the next step may take minutes: it compiles or checks a phase, or cuDNN meets new shapes."""
        step = self.state.step
        new_shapes = any(runner.phase.due(step) and not runner.has_run for runner in self.runners)
        return bool(self.accelerator.due(step)) or (self.searches and new_shapes)

    def _set_schedules(self, step: int) -> None:
        for schedule in self.schedules:
            schedule.value.fill_(schedule.at_step(step))

    def _load(self, runner: PhaseRunner, step: int, number: int, batch: Batch) -> None:
        """A pass's noise depends neither on which worker takes it, nor on where a run was resumed."""
        self.feed.load(batch)
        seed_device(self.compute.device, self.seed, step, number, runner.phase.name)

    def _prepare_trial(self, runner: PhaseRunner, step: int) -> None:
        number = self.feed.passes[0]
        self._set_schedules(step)
        self._load(runner, step, number, self.feed.read(step, number))

    def _changeable(self, runner: PhaseRunner) -> dict[str, Tensor]:
        """Every tensor that a phase may change, under a name for the user."""
        weights = self.state.networks.named_parameters()
        gradients = {f"the gradient of {name}": weight.grad for name, weight in weights if weight.grad is not None}
        scratch = {f"scratch/{place}": tensor for place, tensor in enumerate(self.loop.scratch)}
        losses = {"the losses": runner.sums, "the logged losses": runner.window}
        return gradients | self.state.tensors() | scratch | losses

    def _step(self, step: int) -> None:
        for runner in self.accelerator.due(step):
            self.state.require_finite()  # Or the fast form would be blamed for it.
            self.accelerator.review(runner, step, self._changeable(runner), partial(self._prepare_trial, runner))
        self._set_schedules(step)
        batches = self.feed.step(step)
        for runner in self.runners:
            if not runner.phase.due(step):
                continue
            if runner.phase.loss is not None:
                for number, batch in zip(self.feed.passes, batches, strict=True):
                    self._load(runner, step, number, batch)
                    runner.accumulate()
                runner.exchange(self.group)
            runner.update()
            runner.window_steps += 1
            runner.has_run = True

    def step(self) -> None:
        """Queue one step on the device, and do not wait for it."""
        config = self.loop.config
        try:
            with self.compute.training(self.searches):
                self._step(self.state.step)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if self.pass_size > config.least_pass and not config.batch_norm:
                reason = f"a pass of {self.pass_size} images does not fit in memory, so it is split"
                raise Restart(reason, {"largest_pass": self.pass_size // 2}) from error
            if self.accelerator.has_begun:  # A check needs about twice the memory of a plain step.
                raise plain_restart("its plain steps fit in memory, but the checks of its fast ones do not") from error
            raise
        self.state.step += 1

    def synchronise(self) -> dict[str, tuple[float, int]]:
        """Wait for the device, and return each loss's sum and count over the steps since the last call.

        All workers call it together. They then hold the same state and the same losses, and stop together on a NaN.
        """
        self.group.mean_(self.loop.averaged)
        totals: dict[str, tuple[float, int]] = {}
        for runner in self.runners:
            for name, (total, count) in runner.take_window().items():
                if not math.isfinite(total):
                    raise NonFiniteError(f"the {name} loss is {total}")
                earlier_total, earlier_count = totals.get(name, (0.0, 0))
                totals[name] = earlier_total + total, earlier_count + count
        return totals

    def __iter__(self) -> Iterator[dict[str, float]]:
        return self

    def __next__(self) -> dict[str, float]:
        if self.finished:
            raise StopIteration
        self.step()
        return {name: total / count for name, (total, count) in self.synchronise().items()}
