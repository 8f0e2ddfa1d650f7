"""Faults that a stage goes on from. The tests harm one endless run in turn, as starting Ray Train is slow.

Each start must resume where the last harm left off. The last test ends the run, and compares it with a calm one.
"""

import os
import re
import signal

import pytest

from tests.cluster.running import alive, eventually, family, kill, train_workers
from tests.cluster.stage import Stage, workers
from tests.helpers import build_in_process, one_thread

pytestmark = pytest.mark.slow


def resumed_steps(output):
    return [int(step) for step in re.findall(r"resumed from step (\d+)", output)]


class Endless(Stage):
    def __init__(self, store):
        super().__init__(store, steps=1_000_000)
        self.attempts = self.began = 0

    def saved_step(self):
        return max((checkpoint.step for checkpoint in self.checkpoints()), default=0)

    def trains_again(self, running):
        """Wait until one more attempt has taken steps."""
        self.attempts += 1
        running.until(lambda: len(self.files("progress.json")) >= self.attempts)

    def resume(self, start, *flags, env=None):
        self.began, self.attempts = self.saved_step(), len(self.files("progress.json"))
        running = start(self.command(*flags), env)
        self.trains_again(running)
        assert resumed_steps(running.output) == ([self.began] if self.began else []), running.output
        return running

    def saves(self, running):
        running.until(lambda: self.saved_step() > self.began)


@pytest.fixture(scope="module")
def stage(store):
    return Endless(store)


@pytest.fixture(scope="module")
def must_end():
    """Checked after the last test, as Ray's two agents outlive a killed Ray by a minute."""
    processes = []
    yield processes
    eventually(lambda: not any(map(alive, processes)), 150, lambda: list(filter(alive, processes)))


@pytest.fixture(autouse=True)
def services_come_back(services):
    yield
    services.up()


def test_a_worker_gets_sigterm_is_killed_and_hangs_and_then_the_driver_gets_sigterm(stage, start, services):
    flags = "--cluster.workers 2 --cluster.checkpoint_seconds 3600 --cluster.hang_seconds 15"
    running = stage.resume(start, *flags.split())
    assert stage.saved_step() == stage.began
    workers(services)[-1].terminate()
    stage.trains_again(running)
    assert (saved := stage.saved_step()) > stage.began

    workers(services)[-1].kill()
    stage.trains_again(running)
    (hung := workers(services)[0]).suspend()
    try:
        stage.trains_again(running)
        eventually(lambda: not alive(hung), 60)
    finally:
        kill([hung])

    running.process.terminate()
    assert resumed_steps(running.ends(128 + signal.SIGTERM))[-3:] == [saved] * 3
    assert stage.saved_step() > saved


def test_a_killed_driver_leaves_no_worker(stage, start, services):
    running = stage.resume(start)
    stage.saves(running)
    running.process.kill()
    eventually(lambda: not workers(services), 60)


def test_a_killed_head_ends_the_driver(stage, start, services):
    running = stage.resume(start, env=os.environ | {"RAY_gcs_rpc_server_reconnect_timeout_s": "5"})
    stage.saves(running)
    kill(family(services.processes.find("ray")))
    assert running.process.wait(300) != 0
    assert "Traceback" not in running.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "sigkill"])
def test_nothing_stays_behind_of_a_ray_of_our_own(stage, start, must_end, number):
    running = stage.resume(start, env={name: v for name, v in os.environ.items() if not name.startswith("RAY_")})
    must_end.extend(family(running.process))
    (worker,) = train_workers(running.process)
    if number == signal.SIGINT:
        os.killpg(running.process.pid, number)  # As a terminal sends it.
        assert "the same command goes on" in running.ends(128 + number)
        assert stage.saved_step() > stage.began
    else:
        running.process.kill()
    eventually(lambda: not alive(worker), 60)


def test_s3_down_gives_a_clear_error(stage, start, services):
    running = stage.resume(start)
    stage.saves(running)
    services.processes.stop("s3")
    running.fails_with("S3 failed at s3://hae/store")


def test_a_damaged_checkpoint_is_passed_over_and_the_weights_are_those_of_a_calm_run(stage, start, store, tmp_path):
    if len(stage.checkpoints()) < 2:  # This test was run alone.
        running = stage.resume(start)
        running.until(lambda: len(stage.checkpoints()) >= 2)
        running.process.terminate()
        running.ends(128 + signal.SIGTERM)
    newest, previous, *_ = stage.checkpoints()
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
