"""Faults that stop a stage, or that it must not notice. Each test reruns `stylegan2` on one cluster and store."""

import sys

import psutil
import pytest
from mlflow import MlflowClient

from hae.errors import HaeError
from hae.recipes.presets import SMOKE
from pipeline.store.backends import Folder
from pipeline.tracking.server import open_experiment
from tests.cluster.running import eventually
from tests.cluster.stage import Stage, workers
from tests.helpers import PIPELINE, build_in_process, run

pytestmark = pytest.mark.slow


def test_a_non_finite_loss_stops_the_run_with_no_retry(store, start):
    running = start(Stage(store, lr=1e30).command())
    running.fails_with("diverged .* lower --stylegan2.lr")
    assert running.output.count("training on") == 1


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


def test_mlflow_down_at_the_start_and_later(store, start, services, tmp_path):
    stage = Stage(store, steps=30)
    running = start(stage.command())
    running.says("training on")
    try:
        services.processes.stop("mlflow")
        assert "MLflow's record is not complete" in running.ends()
        with pytest.raises(HaeError, match="cannot use MLflow at"), open_experiment("hae", Folder(tmp_path)):
            pass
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
        built = build_in_process(SMOKE, tmp_path, "data")
        assert built.plan("data").reusable() == built.artifacts["data"]
    finally:
        run(["umount", "--lazy", tmp_path], check=True)


def test_two_jobs_that_build_the_same_stage_end_with_one_result(store, start):
    stage = Stage(store)
    outputs = [running.ends() for running in (start(stage.command()), start(stage.command()))]
    assert sum("another job committed it first" in output for output in outputs) == 1
    assert len(stage.files("manifest-1.json")) == len(stage.files("generator.safetensors")) == 1
    assert all(stage.result().attempt.folder in output for output in outputs)
