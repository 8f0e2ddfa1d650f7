"""The body of slurm.sbatch: start Ray on the allocation, run the pipeline, and queue again when time is short."""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.cluster.loopback import LOOPBACK_ENVIRONMENT
from pipeline.cluster.ray_start import PATIENT_ENVIRONMENT

# slurm.sbatch asks for its warning 180 s before the time limit.
GRACE_SECONDS = 100


def _scontrol(*arguments: str) -> str:
    return subprocess.run(["scontrol", *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def _address_of(node: str) -> str:
    """Slurm's name for a node need not be one that resolves."""
    match = re.search(r"NodeAddr=(\S+)", _scontrol("show", "node", node))
    return match[1] if match else node


class Job:
    def __init__(self) -> None:
        self.id = os.environ["SLURM_JOB_ID"]
        self.nodes = _scontrol("show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        self.logs = Path(f"slurm-{self.id}-ray").absolute()
        self.steps: list[subprocess.Popen[bytes]] = []
        self.driver: subprocess.Popen[bytes] | None = None
        self.out_of_time = False
        self.environment = {
            **PATIENT_ENVIRONMENT,
            "HAE_CACHE": str(Path.home() / ".cache" / "hae"),
            **os.environ,
            **(LOOPBACK_ENVIRONMENT if len(self.nodes) == 1 else {}),
            "HAE_JOB_ID": f"slurm-{os.environ.get('SLURM_CLUSTER_NAME', '')}-{self.id}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_worker_niceness": "0",
        }

    def on_time_warning(self, *_: object) -> None:
        self.out_of_time = True
        if self.driver:
            self.driver.terminate()

    def _start_nodes(self, nodes: Sequence[str], *flags: str) -> list[str]:
        """The head's address, as each node reports it when it is up. A node that fails says why, and reports ""."""
        cpus = os.environ["SLURM_CPUS_PER_TASK"]
        reports = []
        for node in nodes:
            command = [
                *("srun", "--nodes=1", "--ntasks=1", f"--nodelist={node}", f"--cpus-per-task={cpus}"),
                *("--overlap", "--quiet", "--export=ALL", sys.executable, "-m", "infra.slurm_node"),
                *(f"--cpus={cpus}", f"--logs={self.logs / node}", *flags),
            ]
            step = subprocess.Popen(command, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert step.stdout
            self.steps.append(step)
            reports.append(step.stdout)
        return [report.readline().decode().strip() for report in reports]

    def start_ray(self) -> str | None:
        """The head's address, if every node has started."""
        first, *others = self.nodes
        peer = [f"--peer={_address_of(others[0])}"] if others else []
        (head,) = self._start_nodes([first], *peer)
        if head and all(self._start_nodes(others, f"--head={head}")):
            return head
        return None

    def stop_ray(self) -> None:
        for step in self.steps:
            assert step.stdin
            with suppress(BrokenPipeError), step.stdin:
                step.stdin.write(b"\n")
        for step in self.steps:
            step.wait()

    def run_pipeline(self, arguments: Sequence[str]) -> int:
        try:
            head = self.start_ray()
            if head is None or self.out_of_time:
                return 1
            command = [sys.executable, "-m", "pipeline.run", f"--cluster.grace_seconds={GRACE_SECONDS}", *arguments]
            self.driver = subprocess.Popen(command, env=self.environment | {"RAY_ADDRESS": head})
            status = self.driver.wait()
            return status if status >= 0 else 128 - status
        finally:
            self.stop_ray()


def main(arguments: Sequence[str]) -> int:
    job = Job()
    signal.signal(signal.SIGUSR1, job.on_time_warning)
    # Slurm sends its SIGTERM to the driver and the nodes too. They get their time to end only while this process lives.
    signal.signal(signal.SIGTERM, lambda *_: None)
    status = job.run_pipeline(arguments)
    if status and not job.out_of_time:
        print(f"the job failed with status {status}. Ray's logs are in {job.logs}", file=sys.stderr)
        return status
    shutil.rmtree(job.logs, ignore_errors=True)
    if status:
        print(f"the time limit is near: job {job.id} goes back into the queue, and will go on from its checkpoint")
        sys.stdout.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _scontrol("requeue", job.id)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
