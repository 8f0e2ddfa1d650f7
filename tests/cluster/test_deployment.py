"""The deployment files, checked by tools that need no Docker engine and no Kubernetes."""

import json
import os
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from ray.dashboard.consts import DEFAULT_JOB_START_TIMEOUT_SECONDS

from infra.processes import Processes
from pipeline.cli.options import parse_options
from pipeline.cluster.requeue import job_id
from tests.cluster.running import alive, eventually
from tests.helpers import PROJECT, run


def read(name):
    return yaml.safe_load((PROJECT / "infra" / name).read_text())


@pytest.mark.slow
def test_compose_accepts_the_file_and_publishes_ports_on_loopback_only():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    documented = re.search(r"for name in (.+?); do", (PROJECT / "docs/cluster.md").read_text(), re.DOTALL)[1]
    secrets = dict.fromkeys(re.findall(r"\w+", documented), "x")
    result = run([*compose, "-f", "infra/compose.yaml", "config", "--format", "json"], env=os.environ | secrets)
    assert result.returncode == 0, result.stdout
    services = json.loads(result.stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert sum("build" in service for service in services.values()) == 1
    assert "basic-auth" in services["mlflow"]["command"]
    assert services["ray-head"]["healthcheck"]["test"]
    assert services["ray-worker"]["depends_on"]["ray-head"]["condition"] == "service_healthy"


def closed(schema):
    """Kubernetes would drop an unknown field in silence. Here it is an error."""
    if not isinstance(schema, dict):
        return schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )


def test_the_rayjobs_pods_fit_kubernetes_schema():
    cluster = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hae"}} | group["template"]
        kubernetes_validate.validate(pod, "1.33", strict=True)
    pod["spec"]["containers"][0]["resource"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod, "1.33", strict=True)


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD does not name KubeRay's ray.io_rayjobs.yaml")
def test_the_rayjob_fits_kuberays_schema():
    versions = yaml.safe_load(Path(os.environ["KUBERAY_CRD"]).read_text())["spec"]["versions"]
    (schema,) = [version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1"]
    jsonschema.validate(read("rayjob.yaml"), closed(schema))


def test_the_rayjobs_command_is_valid_and_fits_its_one_pod_and_grace_period():
    spec = read("rayjob.yaml")["spec"]
    options, (group,) = parse_options(shlex.split(spec["entrypoint"])[3:]), spec["rayClusterSpec"]["workerGroupSpecs"]
    (container,) = group["template"]["spec"]["containers"]
    assert (group["maxReplicas"], container["resources"]["limits"]["nvidia.com/gpu"]) == (
        1,
        str(options.cluster.workers),
    )
    assert options.cluster.workers <= min(getattr(options.recipe, s).most_workers for s in ("stylegan2", "psp", "hae"))
    for pod in (group["template"]["spec"], spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]):
        variables = {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}
        drain = int(variables["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
        assert options.cluster.grace_seconds < drain < pod["terminationGracePeriodSeconds"]


def test_the_tries_of_one_rayjob_share_an_id_and_two_rayjobs_do_not(monkeypatch):
    rayjob = read("rayjob.yaml")
    assert set(rayjob["metadata"]) == {"generateName"}
    (head,) = rayjob["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    (variable,) = [variable["name"] for variable in head["env"] if "ray.io/cluster" in str(variable)]
    ids = []
    for cluster in ("hae-x7k2p-aaaaa", "hae-x7k2p-bbbbb", "hae-m4c9z-aaaaa"):
        monkeypatch.setenv(variable, cluster)
        ids.append(job_id())
    assert ids == ["hae-x7k2p", "hae-x7k2p", "hae-m4c9z"]


def test_the_runtime_env_installs_what_the_project_needs():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert read("runtime-env.yaml")["pip"] == project["dependencies"]
    assert read("runtime-env.yaml")["config"]["setup_timeout_seconds"] < DEFAULT_JOB_START_TIMEOUT_SECONDS


def test_stopping_ends_a_process_with_its_children_and_spares_a_reused_id(tmp_path):
    processes = Processes(tmp_path)
    processes.start("parent", ["sh", "-c", "sleep 600 & wait"], os.environ, tmp_path)
    parent = processes.find("parent")
    (child,) = eventually(parent.children, 10)
    (tmp_path / "stale.pid").write_text(json.dumps([parent.pid, parent.create_time() - 100]))
    assert not processes.stop("stale")
    assert alive(parent)
    assert processes.stop("parent")
    eventually(lambda: not alive(parent) and not alive(child), 10)
