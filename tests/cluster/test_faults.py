"""Faults that stop a stage, or that it must not notice. Each test reruns `stylegan2` on one cluster and store."""

import os
import sys

import psutil
import pytest
from mlflow import MlflowClient

from hae.recipes.presets import SMOKE
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder
from tests.cluster.running import eventually
from tests.cluster.stage import Stage, workers
from tests.helpers import PIPELINE, build_in_process, changed, one_thread, run

pytestmark = pytest.mark.slow


def test_a_non_finite_loss_stops_all_ranks_with_no_retry(store, start, services):
    running = start(Stage(store, lr=1e30).command("--cluster.workers", 2))
    running.fails_with("diverged .* lower --stylegan2.lr")
    assert running.output.count("training on") == 1
    eventually(lambda: not workers(services), 30)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's memory")
def test_one_rank_out_of_memory_stops_all_with_no_retry_and_the_checkpoint_stays(store, start, services):
    # Feature maps of 64 MB, which the allocator must ask the system for at every step.
    stage = Stage(store, steps=100, batch=256, micro_batch=128, **{"generator.channels": (16, 8, 8, 128)})
    running = start(stage.command("--cluster.workers", 2))
    running.until(stage.checkpoints)
    victim = workers(services)[-1]
    victim.rlimit(psutil.RLIMIT_AS, (victim.memory_info().vms // 2,) * 2)
    running.fails_with("out of memory: lower --stylegan2.micro_batch")
    assert running.output.count("training on") == 1
    assert stage.checkpoints()
    eventually(lambda: not workers(services), 30)


def test_mlflow_down_at_the_start_and_later(store, start, services):
    stage = Stage(store, steps=30)
    running = start(stage.command())
    running.says("training on")
    try:
        services.processes.stop("mlflow")
        assert "MLflow's record is not complete" in running.ends()
        start(stage.command()).fails_with("cannot use MLflow at")
    finally:
        services.up()
    assert "building" not in start(stage.command()).ends()
    client = MlflowClient()
    (child,) = client.search_runs(
        [client.get_experiment_by_name("hae").experiment_id], f"tags.`hae.build` LIKE '%{stage.key}%'"
    )
    assert child.info.status == "FINISHED"
    assert {point.step for point in client.get_metric_history(child.info.run_id, "generator")} == set(range(1, 31))


def test_a_damaged_artifact_is_built_again(store, start):
    (before,) = store.history("latents")
    name = before.name_of(min(before.files))
    store.storage.write(name, store.storage.read(name)[:-1])
    output = start([*PIPELINE, "latents", "--preset", "smoke"]).ends()
    assert f"{name} is missing or does not match its digest" in output
    after = store.find("latents", before.attempt.key)
    assert (after.digest, after.attempt.number) == (before.digest, 2)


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


def test_two_jobs_that_build_the_same_stage_end_with_one_result(store, start):
    stage = Stage(store)
    outputs = [running.ends() for running in (start(stage.command()), start(stage.command()))]
    assert sum("another job committed it first" in output for output in outputs) == 1
    assert len(stage.files("manifest-1.json")) == len(stage.files("generator.safetensors")) == 1
    assert all(stage.result().attempt.folder in output for output in outputs)


def test_a_stuck_training_thread_is_restarted_and_the_warp_ends_with_a_calm_runs_weights(services, start, tmp_path):
    recipe, store = changed(SMOKE, "warp.steps", 150), tmp_path / "store"
    flags = "--preset smoke --precision float32 --warp.steps 150 --cluster.cpus_per_worker 1"
    flags += " --cluster.checkpoint_seconds 0 --cluster.hang_seconds 10"
    running = start([*PIPELINE, "warp", *flags.split(), "--store", store])
    saved = running.until(lambda: next(store.glob("warp/*/*/checkpoints/*.sha256"), None))
    os.mkfifo(saved.parents[1] / "stop")  # The training thread looks for this file, and opening a pipe blocks it.
    with one_thread():
        calm = build_in_process(recipe, tmp_path / "calm", "warp").artifacts["warp"]
    output = running.ends()
    assert "restarting the workers (no step for 10 s" in output and "resumed from step" in output
    assert (
        Store(Folder(store)).find("warp", calm.attempt.key).files["warp.safetensors"] == calm.files["warp.safetensors"]
    )
