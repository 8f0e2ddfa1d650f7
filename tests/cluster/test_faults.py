"""Each test reruns `stylegan2` on one shared cluster and store, harms it, and compares with a calm run."""

import itertools
import os
import re
import signal
import sys

import psutil
import pytest
from mlflow import MlflowClient

from pipeline.store.checkpoints import list_checkpoints
from tests.cluster.running import Running, alive, eventually, family, kill, train_workers
from tests.helpers import PIPELINE, run

pytestmark = pytest.mark.slow

STEPS = 120
_fresh = itertools.count(20_000)


class Stage:
    """A key of its own for the same weights: so short a run never reaches the EMA's longest half-life."""

    def __init__(self, store):
        self.store, self.before = store, set(store.storage.listing("stylegan2/"))
        self.command = [
            *(*PIPELINE, "stylegan2", "--preset", "smoke", "--stylegan2.steps", STEPS),
            *("--stylegan2.ema_images", next(_fresh), "--cluster.workers", 2, "--cluster.checkpoint_seconds", 1),
        ]

    def files(self, suffix):
        return sorted(
            n for n in self.store.storage.listing("stylegan2/") if n not in self.before and n.endswith(suffix)
        )

    def checkpoints(self):
        return [c for c in list_checkpoints(self.store, "stylegan2/") if c.name not in self.before]

    def training(self, running, attempt=1):
        """Wait until that attempt has taken steps."""
        running.until(lambda: len(self.files("progress.json")) >= attempt)

    def result(self):
        (key,) = {name.split("/")[1] for name in self.files(".json")}
        return self.store.find("stylegan2", key)


@pytest.fixture
def stage(store, services):
    yield Stage(store)
    services.up()


@pytest.fixture(scope="module")
def calm(store):
    stage = Stage(store)
    Running(stage.command, None).ends()
    assert [checkpoint.step for checkpoint in stage.checkpoints()] == [STEPS]
    return stage.result().digest


@pytest.fixture(autouse=True)
def calm_first(calm):
    """So that its files are not taken for a test's own."""


def workers(services):
    return train_workers(services.processes.find("ray"))


def resumed_steps(output):
    return [int(step) for step in re.findall(r"resumed from step (\d+)", output)]


def test_a_killed_worker_and_then_a_hung_one(stage, start, services, calm):
    running = start([*stage.command, "--cluster.hang_seconds", 10])
    running.until(stage.checkpoints)
    workers(services)[-1].kill()
    stage.training(running, attempt=2)
    (hung := workers(services)[0]).suspend()
    try:
        assert len(resumed_steps(running.ends())) == 2
        eventually(lambda: not alive(hung), 60)
    finally:
        kill([hung])
    assert stage.result().digest == calm


def test_sigterm_to_a_worker_and_then_to_the_driver_writes_a_checkpoint(stage, start, services, calm):
    command = [*stage.command, "--cluster.checkpoint_seconds", 3600]
    running = start(command)
    stage.training(running)
    assert not stage.checkpoints()
    workers(services)[-1].terminate()
    stage.training(running, attempt=2)
    running.process.terminate()
    (first,) = resumed_steps(running.ends(128 + signal.SIGTERM))
    (second,) = resumed_steps(start(command).ends())
    assert 0 < first < second < STEPS
    assert stage.result().digest == calm


def test_a_non_finite_loss_stops_all_ranks_with_no_retry(stage, start, services):
    running = start([*stage.command, "--stylegan2.lr", 1e30])
    running.fails_with("diverged .* lower --stylegan2.lr")
    assert running.output.count("training on") == 1
    eventually(lambda: not workers(services), 30)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's memory")
def test_one_rank_out_of_memory_stops_all_with_no_retry_and_the_checkpoint_stays(stage, start, services):
    # Feature maps of 64 MB, which the allocator must ask the system for at every step.
    large = ["--stylegan2.batch", 256, "--stylegan2.micro_batch", 128, "--stylegan2.generator.channels", "[16,8,8,128]"]
    running = start([*stage.command, *large, "--precision", "float32"])
    running.until(stage.checkpoints)
    victim = workers(services)[-1]
    victim.rlimit(psutil.RLIMIT_AS, (victim.memory_info().vms // 2,) * 2)
    running.fails_with("out of memory: lower --stylegan2.micro_batch")
    assert running.output.count("training on") == 1
    assert stage.checkpoints()
    eventually(lambda: not workers(services), 30)


def test_a_killed_driver_and_then_a_killed_head(stage, start, services, calm):
    running = start(stage.command)
    running.until(stage.checkpoints)
    running.process.kill()
    eventually(lambda: not workers(services), 60)

    running = start(stage.command)
    running.says("resumed from step")
    stage.training(running, attempt=2)
    kill(family(services.processes.find("ray")))
    assert running.process.wait(300) != 0
    assert "Traceback" not in running.output
    services.up()
    assert resumed_steps(start(stage.command).ends())
    assert stage.result().digest == calm


def test_ctrl_c_and_sigkill_leave_nothing_of_a_ray_of_our_own(stage, start, calm):
    alone = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    for attempt, number in enumerate((signal.SIGINT, signal.SIGKILL), 1):
        running = start(stage.command, alone)
        stage.training(running, attempt)
        ours = family(running.process)
        if number == signal.SIGINT:
            os.killpg(running.process.pid, number)  # As a terminal sends it.
            assert "the same command goes on" in running.ends(128 + number)
        else:
            running.process.kill()
        eventually(lambda ours=ours: not any(map(alive, ours)), 90, lambda ours=ours: list(filter(alive, ours)))
    assert resumed_steps(start(stage.command).ends())
    assert stage.result().digest == calm


def test_a_damaged_checkpoint_and_then_a_damaged_artifact(stage, start, store, calm):
    running = start(stage.command)
    running.until(lambda: len(stage.checkpoints()) >= 2)
    running.process.terminate()
    running.ends(128 + signal.SIGTERM)
    newest, previous = stage.checkpoints()
    store.storage.write(newest.name, store.storage.read(newest.name)[:-100])
    output = start(stage.command).ends()
    assert f"{newest.name} does not match its digest" in output
    assert resumed_steps(output) == [previous.step]

    name = stage.result().name_of("generator.safetensors")
    store.storage.write(name, store.storage.read(name)[:-1] + b"x")
    assert f"{name} is missing or does not match its digest" in start(stage.command).ends()
    assert (stage.result().digest, stage.result().attempt.number) == (calm, 2)


def test_mlflow_down_at_the_start_and_later(stage, start, services):
    running = start(stage.command)
    stage.training(running)
    services.processes.stop("mlflow")
    assert "MLflow's record is not complete" in running.ends()
    start(stage.command).fails_with("cannot use MLflow at")

    services.up()
    assert "building" not in start(stage.command).ends()
    client, key = MlflowClient(), stage.result().attempt.key
    (child,) = client.search_runs(
        [client.get_experiment_by_name("hae").experiment_id], f"tags.`hae.build` LIKE '%{key}%'"
    )
    assert child.info.status == "FINISHED"
    assert {point.step for point in client.get_metric_history(child.info.run_id, "generator")} == set(
        range(1, STEPS + 1)
    )


def test_s3_down_gives_a_clear_error_and_the_store_stays_valid(stage, start, services, calm):
    running = start(stage.command)
    running.until(stage.checkpoints)
    services.processes.stop("s3")
    running.fails_with("S3 failed at s3://hae/store")
    services.up()
    assert resumed_steps(start(stage.command).ends())
    assert stage.result().digest == calm


def test_a_full_disk_gives_a_clear_error_and_the_store_stays_valid(services, start, tmp_path):
    if run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path]).returncode:
        pytest.skip("no right to mount a small disk")
    try:
        command = [*PIPELINE, "data", "--preset", "smoke", "--store", tmp_path]
        start(command).fails_with("cannot write .* No space left on device")
        assert not [*tmp_path.rglob("manifest*"), *tmp_path.rglob("*.part")]
        run(["mount", "-o", "remount,size=8m", tmp_path], check=True)
        assert "data: done" in start(command).ends()
    finally:
        run(["umount", "--lazy", tmp_path], check=True)


def test_two_jobs_that_build_the_same_stage_end_with_one_result(stage, start):
    command = [*stage.command, "--cluster.workers", 1, "--cluster.cpus_per_worker", 1, "--stylegan2.steps", 40]
    outputs = [running.ends() for running in (start(command), start(command))]
    assert sum("another job committed it first" in output for output in outputs) == 1
    assert len(stage.files("manifest-1.json")) == len(stage.files("generator.safetensors")) == 1
    assert all(stage.result().attempt.folder in output for output in outputs)
