"""The environment for a Ray that this project starts: on loopback, with no contact to the outside."""

import sys
from pathlib import Path

LOOPBACK_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Empty, or the head still posts one report, to say that reports are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Whatever its name says, this keeps Ray from replacing 127.0.0.1 by the machine's routable address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",
}


def make_ray_home(folder: Path) -> Path:
    """A HOME for Ray's head. It probes the clouds' metadata addresses unless its home has this file.

    That rests on Ray's internals: check it again at each upgrade.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    return folder
