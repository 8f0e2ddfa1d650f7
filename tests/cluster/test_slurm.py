"""infra/slurm.sbatch on a real Slurm of one node, in a network namespace of this test's own."""

import json
import os
import re
import secrets
import shutil
import socket
import stat
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from hae.recipes.presets import SMOKE
from infra.services import PROGRAMS
from infra.slurm_node import allocated_gpus
from tests.cluster.running import eventually
from tests.helpers import PROJECT, build_in_process, run

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES
"""
TAKE_RAYS_PORT = "import socket; held = socket.create_server(('', 10001)); print('held', flush=True); input()"


@pytest.mark.parametrize(
    ("environment", "count"),
    [
        ({"SLURM_GPUS_ON_NODE": "4", "CUDA_VISIBLE_DEVICES": "0"}, 4),
        ({"CUDA_VISIBLE_DEVICES": "2,3"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, 0),
        ({}, 0),
    ],
)
def test_a_node_offers_the_gpus_of_its_allocation(environment, count):
    assert allocated_gpus(environment) == count


class Slurm:
    def __init__(self, inside, env, folder):
        self.inside = inside
        self.env = env
        self.folder = folder

    def call(self, *command):
        result = run([*self.inside, *command], env=self.env, cwd=self.folder)
        assert result.returncode == 0, result.stdout
        return result.stdout.strip()

    def submit(self, *arguments):
        small = ("--gres=none", "--cpus-per-task=2", "--mem=4G")
        return self.call("sbatch", "--parsable", *small, PROJECT / "infra/slurm.sbatch", *arguments)

    def output(self, job):
        file = self.folder / f"slurm-{job}.out"
        return file.read_text() if file.exists() else ""

    def state(self, job):
        return re.search(r"JobState=(\w+)", self.call("scontrol", "show", "job", job))[1]

    def processes(self, job):
        rows = self.call("scontrol", "listpids", job).splitlines()[1:]
        return [psutil.Process(int(row.split()[0])) for row in rows if "batch" in row]

    def await_end(self, job):
        eventually(lambda: self.state(job) in ("COMPLETED", "FAILED"), explain=lambda: self.output(job))
        return self.state(job)


@pytest.fixture
def slurm(namespace, start, tmp_path):
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("Slurm is not installed")
    name = namespace()
    inside = ["ip", "netns", "exec", name]
    # Slurm resolves no address at all on a machine that has only loopback.
    for command in ("link add net0 type bridge", "address add 10.77.1.1/24 dev net0", "link set net0 up"):
        run(["ip", "-n", name, *command.split()], check=True)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        Path(folder, "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
        # Nothing here uses cgroups, but slurmd would look for them unless it is told the version.
        Path(folder, "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        Path(folder, "munge.key").write_bytes(secrets.token_bytes(64))
        env = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "HAE_", "MLFLOW_"))}
        env |= {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{PROGRAMS}:{env['PATH']}", "PYTHONPATH": str(PROJECT)}
        files = [f"--{flag}={folder}/munge.{end}" for flag, end in (("socket", "socket"), ("key-file", "key"))]
        files += [f"--{kind}-file={folder}/munge.{kind}" for kind in ("pid", "seed")]
        start([*inside, "munged", "--foreground", "--force", *files], env).until(Path(folder, "munge.socket").exists)
        daemons = [start([*inside, daemon, "-D"], env) for daemon in ("slurmctld", "slurmd")]
        cluster = Slurm(inside, env, tmp_path)
        daemons[1].until(lambda: "idle" in run([*inside, "sinfo"], env=env).stdout)
        try:
            yield cluster
        finally:
            cluster.call("scancel", "--user=root")
            eventually(lambda: not cluster.call("squeue", "--noheader"), 90)
            for daemon in daemons:
                daemon.process.terminate()
                daemon.process.wait(30)


@pytest.mark.slow
def test_a_requeued_job_redoes_a_stage_once_though_rays_port_is_taken_and_a_failure_keeps_its_logs(slurm, start):
    start([*slurm.inside, sys.executable, "-c", TAKE_RAYS_PORT]).says("held")
    store = slurm.folder / "out/store"
    build_in_process(SMOKE, store, "data")
    home = slurm.folder / "home"
    (home / ".aws/sso").mkdir(parents=True)
    slurm.env["HOME"] = str(home)

    flags = "--preset smoke --out out --redo data --stylegan2.steps 100000 --device cpu"
    job = slurm.submit("stylegan2", *flags.split())

    def private_folders():
        links = Path("/tmp").glob("hae-*/home/.aws")
        return [link.parents[1] for link in links if link.readlink() == home / ".aws"]

    def attempts_with_steps():
        assert slurm.state(job) != "FAILED", slurm.output(job)
        return len(list(store.glob("stylegan2/*/*/progress.json")))

    eventually(lambda: attempts_with_steps() == 1)
    (private,) = private_folders()
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert (private / "home/.aws/sso").is_dir() and (private / "ray").is_dir()

    slurm.call("scancel", "--batch", "--signal=USR1", job)  # As Slurm does before the time limit.
    eventually(lambda: attempts_with_steps() == 2)
    assert not private.exists()
    output = slurm.output(job)
    assert output.count("data: building (--redo names it)") == 1
    assert "goes back into the queue" in output and "data: --redo was done" in output and "resumed from step" in output
    assert json.loads(max(store.glob("data/*/manifest-*")).read_text())["attempt"]["number"] == 2

    # A driver that ends with no warning of the time limit has failed.
    (driver,) = [process for process in slurm.processes(job) if "pipeline.run" in process.cmdline()]
    driver.kill()
    assert slurm.await_end(job) == "FAILED"
    logs = Path(re.search("Ray's logs are in (.+)", slurm.output(job))[1])
    assert list(logs.glob("*/session_*/raylet.out")) and list(logs.glob("*/ray-start.log"))
    assert not private_folders()
    assert (home / ".aws/sso").is_dir()
