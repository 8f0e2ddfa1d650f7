"""Captured and compiled phases, without a GPU."""

import logging
from dataclasses import replace
from itertools import islice

import pytest
import torch
from torch.testing import assert_close

from hae.compute import Compute
from hae.methods.geodesic.networks import filters
from hae.recipes.presets import SMOKE
from hae.training import acceleration, feed
from hae.training.acceleration import Acceleration
from hae.training.loop import Phase
from hae.training.restarts import Restart
from hae.training.trainer import Trainer
from pipeline.execution.inline import build_here
from tests.hae.training.recording import capture
from tests.helpers import changed

STEPS, RESUMED_AT = 48, 24
SCHEDULE = {"steps": STEPS, "warmup": 14, "decay": 0.4}
# Each has something that first happens, or changes, after the capture.
LOOPS = {
    "stylegan2": {"steps": STEPS, "batch": 4, "adversary.ada_target": -1.0},
    "psp": SCHEDULE | {"batch": 4, "perceptual_steps": 6, "optimiser": "ranger", "fresh_noise": True},
    "hae": SCHEDULE | {"rendered_steps": 6, "inner_start": True, "lr": 3e-3},
    "warp": SCHEDULE | {"batch": 4},
    "disentangle": SCHEDULE | {"model": "mathieu", "lr": 0.01},
}
CAPTURED = Acceleration(capture=capture)


def recipe_with(stage, settings):
    recipe = SMOKE
    for name, value in settings.items():
        recipe = changed(recipe, f"{stage}.{name}", value)
    return recipe


def loop_of(built, stage, **settings):
    recipe = changed(recipe_with(stage, LOOPS[stage] | settings), "stylegan2.adversary.ada_images", 200)
    return built.training(stage, changed(recipe, "stylegan2.adversary.r1_every", 6)).loop


def trainer_of(loop, fast=CAPTURED, compute=None):
    return Trainer(loop, 0, compute or Compute(), acceleration=fast)


@pytest.fixture(autouse=True)
def early_capture(monkeypatch, kernel_cache):
    monkeypatch.setattr(acceleration, "PLAIN_STEPS", 2)


@pytest.mark.parametrize("stage", LOOPS)
def test_replaying_each_phase_gives_the_plain_loops_weights(built, tmp_path, monkeypatch, stage):
    plain = trainer_of(loop_of(built, stage), Acceleration())
    plain_losses = list(plain)

    monkeypatch.setattr(feed, "room_on", lambda _: 1e9)
    monkeypatch.setattr(acceleration, "FIRST_GAP", 15)
    first = trainer_of(loop_of(built, stage))
    losses = list(islice(first, RESUMED_AT))
    first.state.save(tmp_path / "checkpoint")
    loop = loop_of(built, stage)
    loop.state.restore(tmp_path / "checkpoint")
    resumed = trainer_of(loop)
    losses += list(resumed)

    assert_close(resumed.state.tensors(), plain.state.tensors(), atol=0, rtol=0, check_stride=False)
    assert losses == plain_losses
    assert first.feed.tables and not plain.feed.tables
    repeated = [runner for runner in resumed.runners if runner.has_run and runner.phase.name != "drop_idle"]
    assert all(runner.update != runner.plain_update for runner in repeated)
    if stage == "stylegan2":
        assert losses[3]["augment_p"] == 0 < losses[-1]["augment_p"]
    if stage == "disentangle":  # The discriminator has left some steps out.
        assert 0 < resumed.state.tensors()["optimisers/discriminator/0/step"] < STEPS


def with_phase(loop, **parts):
    return replace(loop, phases=[*loop.phases, Phase("planted", **parts)])


def test_a_rate_in_python_is_frozen_by_the_capture_and_found_by_a_later_check(built, monkeypatch):
    def planted():
        loop = loop_of(built, "hae", rendered_steps=0)
        bias = loop.state.networks.autoencoder.to_code.bias
        return with_phase(loop, after=lambda _: bias.add_(1e-4 * loop.state.step)), bias

    (plain, plain_bias), (replayed, replayed_bias) = planted(), planted()
    list(islice(trainer_of(plain, Acceleration()), 10))
    monkeypatch.setattr(acceleration, "FIRST_GAP", 8)
    trainer = trainer_of(replayed)
    list(islice(trainer, 10))
    assert not torch.allclose(replayed_bias, plain_bias, atol=1e-3)
    with pytest.raises(Restart, match=r"`planted` differs from the plain one in \S*to_code.bias, having passed"):
        next(trainer)


def test_a_read_from_the_device_fails_the_capture(built):
    loop = loop_of(built, "hae")
    bias = loop.state.networks.autoencoder.to_code.bias
    with pytest.raises(Restart, match=r"`planted` cannot be built .* reads from the device") as caught:
        list(trainer_of(with_phase(loop, after=lambda _: bias.mul_(0.5 if bias.sum() > 0 else 1))))
    assert caught.value.changes == {"compiles": False}


def test_a_replay_that_repeats_its_noise_is_refused(built):
    def capture_with_its_seed(work):
        replay = capture(work)
        return lambda: (torch.manual_seed(0), replay())

    with pytest.raises(Restart, match="repeats its noise"):
        list(trainer_of(loop_of(built, "hae"), Acceleration(capture=capture_with_its_seed)))


@pytest.fixture
def traced(monkeypatch):
    """torch.compile traces and differentiates as ever, but runs torch's own kernels, which saves minutes."""
    real_compile = torch.compile
    traces = []

    def compile_without_kernels(function, **options):
        traces.append(function)
        return real_compile(function, backend="aot_eager", fullgraph=True, **options)

    monkeypatch.setattr(torch, "compile", compile_without_kernels)
    yield traces
    torch.compiler.reset()


def gradients_of_step(trainer, steps):
    """Those that the optimisers are given in the last of some steps. No weight moves in that step."""
    list(islice(trainer, steps - 1))
    gradients = []
    for optimiser in trainer.state.optimisers.values():
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        optimiser.step = lambda weights=weights: gradients.append([weight.grad.clone() for weight in weights])
    next(trainer)
    return gradients[-len(trainer.state.optimisers) :]


def check_compiled_gradients(built, stage):
    settings = {"hae": {"rendered_steps": None}, "psp": {"perceptual_steps": None}}.get(stage, {})
    fast = trainer_of(loop_of(built, stage, **settings), Acceleration(compiles=True))
    compiled = gradients_of_step(fast, 3)
    plain = gradients_of_step(trainer_of(loop_of(built, stage, **settings), Acceleration()), 3)
    assert fast.accelerator.last_change == 2
    for ours, theirs in zip(compiled, plain, strict=True):
        length = torch.cat([gradient.flatten() for gradient in theirs]).norm()
        for one, other in zip(ours, theirs, strict=True):
            assert (one - other).norm() <= 0.01 * other.norm() + 1e-5 * length


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["stylegan2", "psp", "hae", "warp"])
def test_compiled_gradients_are_the_plain_ones(built, traced, stage):
    check_compiled_gradients(built, stage)
    assert traced


@pytest.mark.slow
def test_the_gans_penalties_are_compiled_and_follow_the_weights(built, traced):
    # Each penalty is traced at its first turn after the plain steps, and has a later turn with other weights.
    fast = list(islice(trainer_of(loop_of(built, "stylegan2"), Acceleration(compiles=True)), 13))
    plain = list(islice(trainer_of(loop_of(built, "stylegan2"), Acceleration()), 13))
    assert sum(isinstance(function, torch.fx.GraphModule) for function in traced) == 3
    assert {"path_penalty", "r1"} <= fast[-1].keys()
    assert fast[-1] == pytest.approx(plain[-1], rel=0.02)


@pytest.mark.slow
def test_kernels_that_are_really_compiled_pass_the_check_and_are_kept(built, tmp_path):
    check_compiled_gradients(built, "hae")
    assert any((tmp_path / "cache/kernels").rglob("*.so"))


def test_a_gradient_that_compiles_to_zero_ends_in_plain_training(built, traced, monkeypatch, caplog, tmp_path):
    class Faulty(filters._Blur):
        @staticmethod
        def backward(ctx, grad):
            return filters._blurred(grad, 3 - ctx.padding) * (0 if torch.compiler.is_compiling() else 1), None

    monkeypatch.setattr(filters, "_Blur", Faulty)
    recipe = changed(SMOKE, "hae.lambda1", 30.0)
    fork = built.fork(tmp_path / "store")
    job = replace(fork.job("hae", recipe), compiles=True)
    with caplog.at_level(logging.WARNING):
        rescued = build_here(fork.plan("hae", recipe), job)
    assert "differs from the plain one in the gradient of autoencoder" in caplog.text
    assert "plain steps" in caplog.text
    plain = built.fork(tmp_path / "other").build("hae", recipe)
    assert rescued.files["autoencoder.safetensors"] == plain.files["autoencoder.safetensors"]


@pytest.mark.parametrize(
    ("steps", "setting", "compiles", "captures"),
    [(6, None, False, False), (1200, None, False, True), (100_000, None, True, True), (100_000, False, False, False)],
)
def test_on_cuda_a_stage_is_sped_up_as_far_as_its_length_repays(built, monkeypatch, steps, setting, compiles, captures):
    monkeypatch.setattr(acceleration, "CudaGraphs", lambda _: capture)
    loop = loop_of(built, "hae", steps=steps)
    chosen = Acceleration.choose(Compute(torch.device("cuda"), compiles=setting), loop)
    assert (chosen.compiles, chosen.capture is not None) == (compiles, captures)
    assert Acceleration.choose(Compute(), loop) == Acceleration()


def test_a_failed_compile_keeps_the_graphs(built, monkeypatch):
    monkeypatch.setattr(acceleration, "CudaGraphs", lambda _: capture)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: 1 / 0)
    loop = loop_of(built, "hae", steps=100_000, rendered_steps=None)
    with pytest.raises(Restart, match="graphs of its plain steps") as caught:
        list(islice(trainer_of(loop, Acceleration(compiles=True, capture=capture)), 3))
    compute = replace(replace(built.job("hae"), **caught.value.changes).compute, device=torch.device("cuda"))
    assert Acceleration.choose(compute, loop) == Acceleration(capture=capture)


def test_the_watchdog_is_told_before_a_step_that_may_compile(built):
    trainer = trainer_of(loop_of(built, "hae", rendered_steps=0, inner_start=False))
    assert not trainer.may_compile
    trainer.searches = True
    warned = []
    for _ in range(5):
        warned.append(trainer.may_compile)
        next(trainer)
    assert warned == [True, False, True, False, False]
