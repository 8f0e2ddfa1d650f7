"""How a batch is divided into passes, and how they reach the device."""

import json
import logging
import pickle
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from ray.exceptions import RayTaskError

from hae.compute import Compute
from hae.errors import HaeError
from hae.methods.geodesic.networks.autoencoder import Autoencoder
from hae.methods.geodesic.networks.encoder import Encoder
from hae.recipes.presets import GPU, PAPER, SMOKE
from hae.training.batches import LoopConfig
from hae.training.feed import READERS, Feed, shuffled_range
from hae.training.loop import Column, Examples
from hae.training.restarts import Restart
from pipeline.cli.options import parse_options
from pipeline.cluster.failures import final_error
from pipeline.cluster.resources import idle_gpu_warning
from pipeline.cluster.train import requested_restart
from pipeline.execution import training as driver
from pipeline.execution.inline import build_here
from tests.helpers import changed


@pytest.mark.parametrize("stage", ["stylegan2", "psp", "hae"])
@pytest.mark.parametrize("gpus", [1, 4, 8])
def test_under_the_gpu_preset_each_gpu_takes_its_whole_share_in_one_pass(stage, gpus):
    config = getattr(GPU, stage)
    assert config.pass_size(gpus, cuda=True) * gpus == config.batch


def test_a_pass_with_batch_norm_keeps_the_size_that_was_asked_for():
    assert PAPER.psp.most_workers == 1
    wider = replace(PAPER.psp, batch=64)
    assert {wider.pass_size(workers, cuda=True, limit=4) for workers in (1, 4, 8)} == {8}


@pytest.mark.parametrize(
    ("batch", "micro_batch", "workers", "size"),
    [(32, 8, 1, 8), (32, 8, 8, 4), (12, 4, 2, 4), (12, 6, 2, 6), (24, None, 4, 4)],
)
def test_on_a_cpu_a_pass_holds_at_most_the_micro_batch(batch, micro_batch, workers, size):
    assert LoopConfig(batch=batch, micro_batch=micro_batch).pass_size(workers) == size


def test_more_workers_than_passes_is_refused():
    with pytest.raises(HaeError, match="3 workers cannot share a batch of 8 in passes of 4"):
        LoopConfig(batch=8).pass_size(3)


def test_each_epoch_holds_every_item_once():
    drawn = torch.cat([shuffled_range(first, 4, 10, seed=0) for first in range(0, 20, 4)])
    assert drawn[:10].sort().values.tolist() == drawn[10:].sort().values.tolist() == list(range(10))
    assert drawn[:10].tolist() != drawn[10:].tolist()
    assert shuffled_range(0, 20, 10, seed=0).tolist() == drawn.tolist()


def test_reading_ahead_gives_the_same_batches_and_reads_each_once():
    read = []

    def feed(device):
        column = Column(lambda items: read.append(items) or items)
        examples = Examples(
            10, {"items": column}, with_partners=lambda items, rng: items + torch.rand(2, generator=rng)
        )
        return Feed(examples, batch=6, pass_size=2, passes=range(1, 3, 2), seed=0, device=torch.device(device))

    ahead = feed("meta")
    batches = [ahead.step(step) for step in (4, 5)]
    ahead._readers.shutdown()
    assert len(read) == 2 + READERS
    torch.testing.assert_close(batches, [feed("cpu").step(step) for step in (4, 5)])


def run_out_of_memory_above(monkeypatch, network, method, most):
    real = getattr(network, method)

    def limited(self, inputs):
        if torch.is_grad_enabled() and len(inputs) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(self, inputs)

    monkeypatch.setattr(network, method, limited)


def test_running_out_of_memory_splits_the_pass_under_the_same_key(built, tmp_path, monkeypatch, caplog):
    recipe = changed(changed(SMOKE, "hae.batch", 16), "hae.micro_batch", 16)
    whole = built.fork(tmp_path / "whole").build("hae", recipe)
    run_out_of_memory_above(monkeypatch, Autoencoder, "encode", 4)
    with caplog.at_level(logging.WARNING):
        split = built.fork(tmp_path / "split").build("hae", recipe)
    assert [message[:18] for message in caplog.messages] == ["hae: a pass of 16 ", "hae: a pass of 8 i"]
    assert split.attempt.key == whole.attempt.key


def test_a_stage_with_batch_norm_stops_instead_and_names_the_flag(built, tmp_path, monkeypatch):
    run_out_of_memory_above(monkeypatch, Encoder, "forward", 4)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        built.fork(tmp_path).build("psp", changed(SMOKE, "psp.micro_batch", None))
    assert "lower --psp.micro_batch" in str(final_error(caught.value, "psp", trains=True))


def test_reading_the_losses_seldom_gives_the_same_curves(built, tmp_path, monkeypatch):
    recipe = changed(changed(SMOKE, "hae.steps", 30), "hae.rendered_steps", 3)
    monkeypatch.setattr("pipeline.execution.recorder.CURVE_POINTS", 3)

    def curves_and_readings(folder):
        readings = []
        real = driver.Trainer.synchronise
        with monkeypatch.context() as patch:
            patch.setattr(driver.Trainer, "synchronise", lambda trainer: readings.append(1) or real(trainer))
            fork = built.fork(folder)
            fork.artifacts["hae"] = fork.build("hae", recipe)
        return json.loads((fork.folder("hae") / "curves.json").read_text()), len(readings)

    every_step = curves_and_readings(tmp_path / "often")
    monkeypatch.setattr(driver, "MOST_STEPS_UNSEEN", {"cpu": 50})
    monkeypatch.setattr(driver, "MEETING_SECONDS", 1e6)
    seldom = curves_and_readings(tmp_path / "seldom")
    assert (every_step[1], seldom[1]) == (30, 4)
    assert seldom[0] == [pytest.approx(row, rel=1e-5) for row in every_step[0]]


def test_a_batch_that_leaves_gpus_idle_is_named_with_flags_that_use_them():
    stages = ("stylegan2", "psp", "hae")
    assert idle_gpu_warning({name: getattr(GPU, name) for name in stages}, 8) is None
    warning = idle_gpu_warning({name: getattr(PAPER, name) for name in stages}, 8)
    assert "of 8 GPUs, psp uses 1 and hae uses 2" in warning
    wider = parse_options(["all", "--preset", "paper", *warning.partition(", pass ")[2].split()]).recipe
    assert idle_gpu_warning({name: getattr(wider, name) for name in stages}, 8) is None
    assert wider.psp.steps * wider.psp.batch == PAPER.psp.steps * PAPER.psp.batch


def test_a_stage_that_fits_but_for_the_checks_trains_plainly(built, tmp_path, monkeypatch, kernel_cache):
    def no_room(*_):
        raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")

    monkeypatch.setattr("hae.training.acceleration.PLAIN_STEPS", 2)
    monkeypatch.setattr("hae.training.acceleration.Snapshot", no_room)
    fork = built.fork(tmp_path)
    recipe = changed(SMOKE, "warp.steps", 3)
    artifact = build_here(fork.plan("warp", recipe), replace(fork.job("warp", recipe), compiles=True))
    assert "the checks of its fast ones do not; it goes on with plain steps" in artifact.facts["warnings"][0]


def test_one_workers_restart_is_found_among_the_failures_of_all():
    restart = pickle.loads(pickle.dumps(Restart("it is split", {"largest_pass": 8})))
    peer = RuntimeError("Connection closed by peer")
    assert requested_restart([peer, restart]).changes == {"largest_pass": 8}
    assert requested_restart([RayTaskError("train_alone", "", restart)]).changes == {"largest_pass": 8}
    assert requested_restart([peer]) is None


def test_a_worker_asks_about_preemption_when_another_workers_clock_says_so(monkeypatch):
    monkeypatch.setattr(driver, "ASKING_SECONDS", 1e6)

    def stops(another_asks):
        def largest(values, _device):
            return [*values[:2], another_asks, 1.0] if len(values) > 1 else values

        group = SimpleNamespace(largest=largest)
        trainer = SimpleNamespace(state=SimpleNamespace(step=0), compute=Compute(), group=group)
        meetings = driver.Meetings(trainer, must_stop=lambda: True)
        trainer.state.step = 1
        return meetings.vote(None)[1]

    assert [stops(False), stops(True)] == [False, True]
