"""Two Ray nodes, each in a network namespace of this test's own, on a bridge with no route out."""

import json
import os
import shlex
import shutil
import sys

import pytest

from hae.networks.pretrained import download
from infra.services import PROGRAMS, Services
from tests.cluster.running import family, kill, train_workers
from tests.helpers import PIPELINE, run, write_classes

pytestmark = pytest.mark.slow

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
# The job's log reports progress too seldom, and the store can be reached only from inside.
AWAIT_ATTEMPT = """
import sys, time
from pipeline.store.backends import open_storage
names = lambda: open_storage("s3://hae/store").listing("stylegan2/")
while sum(name.endswith("progress.json") for name in names()) < int(sys.argv[1]):
    time.sleep(0.2)
"""
PRE_EMPT = f"""
import ray, subprocess
ray.init()
{AWAIT_ATTEMPT}
(node,) = [node["NodeID"] for node in ray.nodes() if node["NodeManagerAddress"] == {OTHER!r}]
notice = "--reason DRAIN_NODE_REASON_PREEMPTION --reason-message test --deadline-remaining-seconds 120".split()
subprocess.run([{str(PROGRAMS / "ray")!r}, "drain-node", "--node-id", node, *notice], check=True)
"""


@pytest.fixture
def inside(namespace):
    """For each address, the prefix that runs a command in its namespace."""
    head = namespace()
    other = namespace()
    for command in (
        f"-n {head} link add net0 type bridge",
        f"-n {head} link add port0 type veth peer name net0 netns {other}",
        f"-n {head} link set port0 master net0 up",
        f"-n {head} address add {HEAD}/24 dev net0",
        f"-n {other} address add {OTHER}/24 dev net0",
        *(f"-n {space} link set net0 up" for space in (head, other)),
    ):
        run(["ip", *command.split()], check=True)
    return {HEAD: ["ip", "netns", "exec", head], OTHER: ["ip", "netns", "exec", other]}


def test_the_run_ends_though_the_second_node_is_pre_empted_and_its_replacement_killed(inside, start, tmp_path):
    head = tmp_path / "head"
    services = Services(head / "services", HEAD)
    for name in ("resnet18", "dinov2"):
        download(name)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "HAE_"))}
    env |= {"GLOO_SOCKET_IFNAME": "net0", "HF_HUB_OFFLINE": "1", "RAY_USAGE_STATS_ENABLED": "0", "no_proxy": "*"}
    env |= {"HAE_CACHE": str(head / "cache")}
    # SeaweedFS names a socket file after its port, and the namespace shares its files with other tests' servers.
    up = "from infra.services import *; USUAL_PORTS.clear(); "
    up += f"Services(Path({str(services.folder)!r}), {HEAD!r}, cpus=1).up()"
    try:
        start([*inside[HEAD], sys.executable, "-c", up], env).ends()
        env |= services.environment()

        # The second node sees empty folders in place of the head's.
        hidden = [head, json.loads((services.folder / "ray-folder.json").read_text())["path"]]
        script = "".join(f"mount -t tmpfs tmpfs {shlex.quote(str(folder))} && " for folder in hidden) + 'exec "$@"'
        # As a Slurm job starts it, so it must find its own address and network interface.
        join = [sys.executable, "-m", "infra.slurm_node", f"--head={env['RAY_ADDRESS']}", "--cpus=1"]
        join += [f"--logs={tmp_path / 'logs'}"]
        unaided = {name: value for name, value in env.items() if name != "GLOO_SOCKET_IFNAME"}

        def second_node():
            node = start([*inside[OTHER], "sh", "-c", script, "sh", *join], unaided)
            node.says(env["RAY_ADDRESS"])
            return node

        node = second_node()

        local = start([*inside[HEAD], *PIPELINE, "data", "--out", head / "out", "--store", head / "store"], env)
        local.fails_with("does not see the same store at .* a folder that all nodes share")

        data = write_classes(head / "photos", dict.fromkeys("abcdefg", 6))
        uploaded = start([*inside[HEAD], *PIPELINE, "upload", "--preset", "smoke", "--data", data], env).ends()
        shutil.rmtree(data)
        flags = "--out s3://hae/out --stylegan2.steps 100 --cluster.workers 2"
        flags += " --cluster.wait_seconds 30 --cluster.checkpoint_seconds 3600"
        command = [*shlex.split(uploaded.splitlines()[-1].replace(" all ", " psp ")), *flags.split()]
        job = start([*inside[HEAD], PROGRAMS / "ray", "job", "submit", "--", *command], env)
        job.says("training on 2 worker")
        start([*inside[HEAD], sys.executable, "-c", PRE_EMPT, 1], env).ends()
        job.says("told to stop, and wrote a checkpoint")
        kill(family(node.process))

        job.says("a node is lost")
        node = second_node()
        job.says("(?s)resumed from step.*training on 2 worker")
        start([*inside[HEAD], sys.executable, "-c", AWAIT_ATTEMPT, 2], env).ends()
        assert len(train_workers(node.process)) == len(train_workers(services.processes.find("ray"))) == 1
        kill(family(node.process))

        output = job.ends()
        for line in ("Ray: 2 node(s)", "stylegan2: going on with 1 of 2", "resumed from step", "psp: done"):
            assert line in output
        assert "psp: a node is lost" not in output
    finally:
        kill(filter(None, [services.processes.find("s3")]))  # It would take 25 s to end in order.
        services.down()
