"""Runs that start a Ray of their own, with their store behind a proxy that fails. S3's address is in a config file."""

import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hae.recipes.presets import SMOKE
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import Store, parse_record
from pipeline.store.backends import open_storage
from tests.cluster.running import alive, eventually, family, train_workers
from tests.cluster.stage import Endless, resumed_steps
from tests.helpers import Built

pytestmark = pytest.mark.slow

OUTAGE_SECONDS = 60
HANG_SECONDS = 10
# SIGUSR1 then blocks the main thread, on which a lone worker trains, and leaves its other threads running.
STICKY = "import signal, time; signal.signal(signal.SIGUSR1, lambda *_: time.sleep(3600))"


@pytest.fixture(scope="module")
def must_end():
    """Checked after the last test, as Ray's two agents outlive a killed Ray by a minute."""
    processes = []
    yield processes
    eventually(lambda: not any(map(alive, processes)), 150, lambda: list(filter(alive, processes)))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One for all tests, as MLflow takes seconds to create its database."""
    return tmp_path_factory.mktemp("out")


@pytest.fixture
def store(proxy):
    """It holds the smoke preset's data."""
    built = Built(SMOKE, Store(open_storage("s3://hae/store")), read_source(None, None, SMOKE.data, SMOKE.seed))
    if not built.plan("data").reusable():
        built.build("data")
    return built.store


@pytest.fixture
def env(proxy, out, tmp_path):
    (tmp_path / "config").write_text(f"[default]\nregion = us-east-1\nendpoint_url = {proxy.url}\n")
    (tmp_path / "sitecustomize.py").write_text(STICKY)
    addresses = ("RAY_", "AWS_ENDPOINT", "MLFLOW_TRACKING")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(addresses)}
    plain |= {"HAE_STORE": "s3://hae/store", "HAE_OUT": str(out)}
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    return plain | {"AWS_CONFIG_FILE": str(tmp_path / "config"), "PYTHONPATH": path}


def child(running, pattern):
    for process in family(running.process):
        with suppress(psutil.Error):
            if re.search(pattern, " ".join(process.cmdline()[:4])):
                return process
    return None


def test_a_slow_start_a_stuck_thread_a_killed_worker_and_then_sigkill(store, start, env, must_end):
    stage = Endless(store)
    running = start(stage.command("--cluster.hang_seconds", HANG_SECONDS), env)

    agent = running.until(lambda: child(running, "dashboard/agent.py"))
    agent.suspend()
    time.sleep(17)  # Longer than the raylet would wait for it.
    agent.resume()
    stage.trains_again(running)
    assert "trying again" not in running.output

    running.until(stage.checkpoints)
    (worker,) = train_workers(running.process)
    worker.send_signal(signal.SIGUSR1)
    stage.trains_again(running)
    assert f"restarting the workers (no step for {HANG_SECONDS} s" in running.output

    (worker,) = train_workers(running.process)
    worker.kill()
    stage.trains_again(running)
    assert len(resumed_steps(running.output)) == 2

    (worker,) = train_workers(running.process)
    must_end.extend(family(running.process))
    private = Path(child(running, "raylet/raylet").environ()["HOME"]).parent
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    running.process.kill()
    eventually(lambda: not alive(worker), 60)
    shutil.rmtree(private, ignore_errors=True)


def test_an_outage_of_a_minute_and_then_ctrl_c_with_a_slow_upload(store, start, env, proxy, must_end):
    stage = Endless(store)
    running = start(stage.command("--cluster.hang_seconds", HANG_SECONDS, "--cluster.grace_seconds", 120), env)
    running.until(stage.checkpoints)
    (worker,) = train_workers(running.process)

    def steps_done():
        (name,) = stage.files("progress.json")
        return parse_record(store.storage.read(name))["done"]

    def outage(method, path):
        return "500" if time.monotonic() - began < OUTAGE_SECONDS / 2 else "reset"

    began = time.monotonic()
    with proxy.failing(outage):
        while time.monotonic() - began < OUTAGE_SECONDS:
            # The worker runs for a quarter of the time, which spares the processor.
            worker.suspend()
            time.sleep(3)
            worker.resume()
            time.sleep(1)
        last_reported = steps_done()
    running.until(lambda: stage.saved_step() > last_reported + 10)

    must_end.extend(family(running.process))
    with proxy.failing(lambda method, path: "hang" if method == "PUT" and ".safetensors" in path else None):
        running.until(lambda: proxy.hanging)
        stopped_after = steps_done()
        os.killpg(running.process.pid, signal.SIGINT)  # As a terminal sends it.
        time.sleep(HANG_SECONDS + 5)
    output = running.ends(128 + signal.SIGINT)
    assert f"the same command goes on from stylegan2's checkpoint of step {stage.saved_step()}" in output
    assert f" --stylegan2.stop_at {stage.saved_step()}\n" in output
    assert output.count("training on") == 1
    assert stage.saved_step() >= stopped_after
    assert not stage.files("stalled")


def test_a_ray_that_cannot_start_is_tried_again_and_then_named_in_one_line(env, tmp_path):
    """Each try starts the GCS, and then fails as it does when the raylet has died."""
    script = """
import sys, psutil, pipeline.run
pipeline.run.prepare_environment()
from ray._private.node import Node
def time_out(node):
    raise Exception("The current node timed out during startup.")
Node.start_ray_processes = time_out
Node.start_api_server = Node.start_monitor = lambda *_, **__: None
code = pipeline.run.main(sys.argv[1:])
print(*(child.name() for child in psutil.Process().children() if not psutil.wait_procs([child], 5)[0]))
sys.exit(code)
"""
    command = [sys.executable, "-c", script, "data", "--preset", "smoke", "--redo", "data"]
    result = subprocess.run(command, env=env | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True, check=False)
    said = result.stdout + result.stderr
    assert result.returncode == 1 and "Traceback" not in said, said
    assert said.count("trying again") == 2 and "gcs_server" not in result.stdout
    logs = re.fullmatch(r"error: Ray did not start in 3 tries .*: its logs are in (.+)", result.stderr.splitlines()[-1])
    assert len(list(Path(logs[1]).glob("*/gcs_server.out"))) == 3
