"""A Ray head, an MLflow server and an S3 server on this machine: python -m infra.services up|down."""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import boto3
import requests
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from hae.cli import Parser, exit_code_of
from hae.errors import HaeError, require
from hae.saving.registry import MLFLOW_DEFAULTS
from infra.processes import Processes
from pipeline.cluster.loopback import LOOPBACK_ENVIRONMENT, make_ray_home
from pipeline.cluster.ray_start import AGENT_PORTS, PATIENT_ENVIRONMENT, RAY_COMMAND, free_ports

PROJECT = Path(__file__).resolve().parents[1]
PROGRAMS = Path(sys.executable).parent
NAMES = ("s3", "mlflow", "ray")
BUCKET = "hae"
START_SECONDS = 300
# One that is taken is replaced by a free one.
USUAL_PORTS = {"s3": 8333, "mlflow": 5000, "dashboard": 8265, "ray": 6379}
S3_PARTS = ("master", "volume", "filer", "s3")
PORT_NAMES = ("mlflow", "dashboard", "ray", "client", *AGENT_PORTS, *S3_PARTS, *(f"{part}.grpc" for part in S3_PARTS))
SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN", "MLFLOW_TRACKING_PASSWORD")
MLFLOW_USER = "admin"
# Without the cache, every request would hash the password anew.
MLFLOW_AUTH_CONFIG = """[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///mlflow-users.db
auth_cache_ttl_seconds = 600
"""


def _choose_ports(host: str) -> dict[str, int]:
    ports = free_ports(host, PORT_NAMES)
    for name, usual in USUAL_PORTS.items():
        with socket.socket() as probe, suppress(OSError):
            probe.bind((host, usual))
            ports[name] = usual
    return ports


def find_weed() -> str:
    """SeaweedFS from PATH, or else from conda-forge, installed inside the project."""
    prefix = PROJECT / ".services" / "seaweedfs"
    if found := shutil.which("weed") or shutil.which("weed", path=prefix / "bin"):
        return found
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        raise HaeError("the S3 server needs SeaweedFS: put its `weed` on PATH, or install micromamba, mamba or conda")
    print("installing SeaweedFS from conda-forge", flush=True)
    command = [installer, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge", "seaweedfs=4"]
    require(subprocess.run(command, check=False).returncode == 0, "cannot install SeaweedFS: put its `weed` on PATH")
    return str(prefix / "bin" / "weed")


class Services:
    """Their data, logs and secrets lie in `folder`, which only its owner can read."""

    def __init__(self, folder: Path, host: str = "127.0.0.1", cpus: int | None = None) -> None:
        self.folder = folder.resolve()
        self.host = host
        self.cpus = cpus
        self.processes = Processes(self.folder)

    def _kept(self, name: str, make: Callable[[], dict]) -> dict:
        file = self.folder / f"{name}.json"
        if not file.exists():
            file.touch(0o600)
            file.write_text(json.dumps(make()))
        return json.loads(file.read_text())

    def _secrets(self) -> dict[str, str]:
        """Each is made when it is first needed, and then stays."""
        kept = self._kept("secrets", dict)
        if missing := [name for name in SECRETS if name not in kept]:
            kept |= {name: secrets.token_hex(20) for name in missing}
            (self.folder / "secrets.json").write_text(json.dumps(kept))
        return kept

    @property
    def ports(self) -> dict[str, int]:
        return self._kept("ports", lambda: _choose_ports(self.host))

    def url(self, name: str) -> str:
        return f"http://{self.host}:{self.ports[name]}"

    def environment(self) -> dict[str, str]:
        """What both the user's shell and the jobs need."""
        return {
            **(LOOPBACK_ENVIRONMENT if self.host == "127.0.0.1" else {}),
            **MLFLOW_DEFAULTS,
            **self._secrets(),
            "RAY_AUTH_MODE": "token",
            "RAY_ADDRESS": f"{self.host}:{self.ports['ray']}",
            "RAY_API_SERVER_ADDRESS": self.url("dashboard"),
            "MLFLOW_TRACKING_URI": self.url("mlflow"),
            "MLFLOW_TRACKING_USERNAME": MLFLOW_USER,
            "MLFLOW_S3_ENDPOINT_URL": self.url("s3"),
            "AWS_ENDPOINT_URL": self.url("s3"),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HAE_STORE": f"s3://{BUCKET}/store",
        }

    def start_s3(self, environment: dict[str, str], *flags: str) -> None:
        (self.folder / "s3").mkdir(exist_ok=True)
        command = [
            *(find_weed(), "server", f"-dir={self.folder / 's3'}", f"-ip={self.host}", f"-ip.bind={self.host}"),
            *("-s3", "-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024"),
            *("-volume.max=0", "-volume.preStopSeconds=0", "-disableHttp"),
            *(f"-{part}.port={self.ports[part]}" for part in S3_PARTS),
            *(f"-{part}.port.grpc={self.ports[f'{part}.grpc']}" for part in S3_PARTS),
        ]
        self.processes.start("s3", [*command, *flags], environment, self.folder)

    def _start_mlflow(self, environment: dict[str, str]) -> None:
        command = [
            *(str(PROGRAMS / "mlflow"), "server", "--app-name=basic-auth", "--workers=1"),
            *(f"--host={self.host}", f"--port={self.ports['mlflow']}"),
            f"--backend-store-uri=sqlite:///{self.folder / 'mlflow.db'}",
            # The server reads and writes S3 for its clients, so that a browser sees the artifacts too.
            f"--artifacts-destination=s3://{BUCKET}/mlflow",
        ]
        auth_config = self.folder / "mlflow-auth.ini"
        auth_config.write_text(MLFLOW_AUTH_CONFIG)
        settings = {
            "MLFLOW_AUTH_CONFIG_PATH": str(auth_config),
            "MLFLOW_AUTH_ADMIN_USERNAME": MLFLOW_USER,
            "MLFLOW_AUTH_ADMIN_PASSWORD": environment["MLFLOW_TRACKING_PASSWORD"],
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        self.processes.start("mlflow", command, environment | settings, self.folder)

    def _start_ray(self, environment: dict[str, str]) -> None:
        # Ray keeps sockets in its folder, whose path must therefore be short. It opens that folder to everyone, so
        # it gets one inside a private one. A new one each time, as /tmp may have been emptied since.
        self._remove_ray_folder()
        private = self._kept("ray-folder", lambda: {"path": tempfile.mkdtemp(prefix="hae-", dir="/tmp")})["path"]
        command = [
            *(*RAY_COMMAND, "start", "--head", "--block", "--disable-usage-stats"),
            *(f"--node-ip-address={self.host}", f"--dashboard-host={self.host}", f"--temp-dir={private}/ray"),
            *(f"--port={self.ports['ray']}", f"--dashboard-port={self.ports['dashboard']}"),
            *(f"--{flag}={self.ports[flag]}" for flag in AGENT_PORTS),
            *(f"--ray-client-server-port={self.ports['client']}", "--min-worker-port=0", "--max-worker-port=0"),
            f"--object-store-memory={1 << 29}",
            *([] if self.cpus is None else [f"--num-cpus={self.cpus}"]),
            # Ray would count Apple's GPU, and a job would take it for CUDA's.
            *(["--num-gpus=0"] if sys.platform == "darwin" else []),
        ]
        # Jobs inherit this environment. Ray's home is its own, so the caches are named to stay the user's.
        cache = Path.home() / ".cache"
        caches = {"HF_HOME": cache / "huggingface", "TORCH_HOME": cache / "torch", "HAE_CACHE": cache / "hae"}
        own = {
            "HOME": str(make_ray_home(self.folder / "ray-home")),
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "RAY_JOB_STOP_WAIT_TIME_S": "30",
            "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",
        }
        del environment["RAY_ADDRESS"]
        # A job with no --working-dir runs where the head was started.
        defaults = PATIENT_ENVIRONMENT | {name: str(folder) for name, folder in caches.items()}
        self.processes.start("ray", command, defaults | environment | own, PROJECT)

    def _remove_ray_folder(self) -> None:
        note = self.folder / "ray-folder.json"
        if note.exists():
            shutil.rmtree(json.loads(note.read_text())["path"], ignore_errors=True)
            note.unlink()

    def s3_client(self) -> Any:
        """The owner's, which tries each request once."""
        keys = self._secrets()
        session = boto3.Session(keys["AWS_ACCESS_KEY_ID"], keys["AWS_SECRET_ACCESS_KEY"], region_name="us-east-1")
        config = Config(retries={"total_max_attempts": 1}, read_timeout=10)
        return session.client("s3", endpoint_url=self.url("s3"), config=config)

    def answers(self, name: str) -> bool:
        with suppress(requests.RequestException, BotoCoreError, ClientError):
            if name == "mlflow":
                return requests.get(f"{self.url('mlflow')}/health", timeout=2).ok
            if name == "ray":
                token = {"Authorization": f"Bearer {self._secrets()['RAY_AUTH_TOKEN']}"}
                agent = self.url("dashboard-agent-listen-port")
                pages = (f"{self.url('dashboard')}/api/jobs/", f"{agent}/api/local_raylet_healthz")
                return all(requests.get(page, headers=token, timeout=2).ok for page in pages)
            s3 = self.s3_client()
            if BUCKET not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
                s3.create_bucket(Bucket=BUCKET)
            s3.put_object(Bucket=BUCKET, Key="ready", Body=secrets.token_bytes(4096))
            s3.delete_object(Bucket=BUCKET, Key="ready")
            return True
        return False

    def up(self) -> None:
        """Start those that are not running, and wait until all answer."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        missing = [name for name in NAMES if not self.processes.find(name)]
        if len(missing) == len(NAMES):
            (self.folder / "ports.json").unlink(missing_ok=True)
        require(set(PORT_NAMES) <= set(self.ports), "another release started these services: run `make down` first")
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in self.environment().items()]
        script = self.folder / "env.sh"
        script.touch(0o600)
        script.write_text(
            "".join([*exports, f'export PATH={shlex.quote(str(PROGRAMS))}:"$PATH"\n', "unset AWS_SESSION_TOKEN\n"])
        )
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        inherited["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
        starters = {"s3": self.start_s3, "mlflow": self._start_mlflow, "ray": self._start_ray}
        try:
            for name in missing:
                starters[name](inherited | self.environment())
            deadline = time.monotonic() + START_SECONDS
            for name in NAMES:
                while not self.answers(name):
                    alive = self.processes.find(name) and time.monotonic() < deadline
                    require(alive, f"{name} did not start: see {self.processes.log(name)}")
                    time.sleep(0.5)
        except BaseException:
            for name in missing:
                self.processes.stop(name)
            raise

    def down(self) -> list[str]:
        """Stop what `up` started, keep the data, and return the names of those that were running."""
        stopped = [name for name in reversed(NAMES) if self.processes.stop(name)]
        self._remove_ray_folder()
        return stopped


def _run() -> None:
    parser = Parser(prog="python -m infra.services", description=__doc__)
    parser.add_argument("command", choices=["up", "down"])
    parser.add_argument("--folder", type=Path, default=PROJECT / ".services", help="for data, logs and secrets")
    options = parser.parse_args()
    services = Services(options.folder)
    if options.command == "down":
        print(f"stopped {', '.join(services.down()) or 'nothing'}; the data stays in {services.folder}")
        return
    services.up()
    print(f"Ray     {services.url('dashboard')}  (asks for RAY_AUTH_TOKEN, from env.sh)")
    print(f"MLflow  {services.url('mlflow')}  (user {MLFLOW_USER}, with MLFLOW_TRACKING_PASSWORD)")
    print(f"S3      {services.url('s3')}\n")
    print(f"Next:\n  source {shlex.quote(os.path.relpath(services.folder / 'env.sh'))}")
    print("  ray job submit -- python -m pipeline.run all")


if __name__ == "__main__":
    sys.exit(exit_code_of(_run))
