"""Faults under Ray Train that a stage goes on from. One run meets them all in turn, as each start of Train is slow."""

import os
import signal
from types import SimpleNamespace

import pytest

from tests.cluster.running import Running, alive, eventually, family, kill
from tests.cluster.stage import Endless, Stage, resumed_steps, workers
from tests.helpers import build_in_process, one_thread

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def harmed(store, services):
    """A run on two workers. One gets SIGTERM, then one is frozen, and then the driver is killed."""
    stage = Endless(store)
    flags = "--cluster.workers 2 --cluster.checkpoint_seconds 3600 --cluster.hang_seconds 15"
    running = Running(stage.command(*flags.split()), None)
    seen = SimpleNamespace(stage=stage, frozen=None)
    try:
        stage.trains_again(running)
        seen.saved_before_sigterm = stage.saved_step()
        workers(services)[-1].terminate()
        stage.trains_again(running)
        seen.saved_after_sigterm = stage.saved_step()

        seen.frozen = workers(services)[0]
        seen.frozen.suspend()
        stage.trains_again(running)
        eventually(lambda: not alive(seen.frozen), 60)

        seen.last_workers = {worker: worker.cmdline()[0] for worker in workers(services)}
        running.process.kill()
        seen.output = running.output
        yield seen
    finally:
        print(running.output)
        kill(filter(None, [running.process, seen.frozen]))


def test_a_worker_that_gets_sigterm_writes_a_checkpoint_and_a_frozen_one_is_replaced(harmed):
    assert harmed.saved_before_sigterm == 0 < harmed.saved_after_sigterm
    assert resumed_steps(harmed.output) == [harmed.saved_after_sigterm] * 2


def test_a_killed_driver_leaves_no_worker(harmed):
    assert ["RayTrainWorker" in title for title in harmed.last_workers.values()] == [True, True]
    eventually(lambda: not any(map(alive, harmed.last_workers)), 60)


def test_after_sigterm_and_a_damaged_checkpoint_the_weights_are_a_calm_runs(harmed, start, store, tmp_path):
    stage = harmed.stage
    (previous,) = stage.checkpoints()
    running = start(stage.command("--cluster.checkpoint_seconds", 3600))
    stage.trains_again(running)
    running.process.terminate()
    assert resumed_steps(running.ends(128 + signal.SIGTERM)) == [previous.step]
    newest, _ = stage.checkpoints()

    store.storage.write(newest.name, store.storage.read(newest.name)[:-100])
    ended = Stage(store, steps=newest.step + 3, ema_images=stage.recipe.stylegan2.ema_images)
    running = start(ended.command())
    # Two micro-batches have one sum in either order, so one thread here equals one or two workers there.
    with one_thread():
        calm = build_in_process(ended.recipe, tmp_path, "stylegan2").artifacts["stylegan2"]

    assert f"{newest.name} does not match its digest" in running.ends()
    assert resumed_steps(running.output) == [previous.step]
    for name in ("generator.safetensors", "adversary.safetensors"):
        assert ended.result().files[name] == calm.files[name]


def test_a_killed_head_ends_the_driver(store, start, services):
    stage = Endless(store)
    running = start(stage.command(), os.environ | {"RAY_gcs_rpc_server_reconnect_timeout_s": "5"})
    running.until(stage.checkpoints)
    try:
        kill(family(services.processes.find("ray")))
        assert running.process.wait(300) != 0
        assert "Traceback" not in running.output
    finally:
        services.up()
