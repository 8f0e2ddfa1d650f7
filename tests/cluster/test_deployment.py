"""The deployment files, checked by tools that need no Docker engine and no Kubernetes."""

import json
import os
import shlex
import shutil
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml

from infra.processes import Processes
from pipeline.cli.options import parse_options
from tests.cluster.running import alive, eventually
from tests.helpers import PROJECT, run


def read(name):
    return yaml.safe_load((PROJECT / "infra" / name).read_text())


@pytest.mark.slow
def test_compose_accepts_the_file_and_publishes_ports_on_loopback_only():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    secrets = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN", "POSTGRES_PASSWORD"), "x")
    result = run([*compose, "-f", "infra/compose.yaml", "config", "--format", "json"], env=os.environ | secrets)
    assert result.returncode == 0, result.stdout
    services = json.loads(result.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def closed(schema):
    """Kubernetes would drop an unknown field in silence. Here it is an error."""
    if not isinstance(schema, dict):
        return schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD does not name KubeRay's ray.io_rayjobs.yaml")
def test_the_rayjob_fits_kuberays_schema():
    versions = yaml.safe_load(Path(os.environ["KUBERAY_CRD"]).read_text())["spec"]["versions"]
    (schema,) = [version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1"]
    jsonschema.validate(read("rayjob.yaml"), closed(schema))


def test_the_rayjobs_command_is_valid_and_fits_its_workers():
    spec = read("rayjob.yaml")["spec"]
    options = parse_options(shlex.split(spec["entrypoint"])[3:])
    assert options.cluster.workers == spec["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplicas"]
    assert options.cluster.workers <= min(getattr(options.recipe, s).micro_batches for s in ("stylegan2", "psp", "hae"))


def test_the_runtime_env_installs_what_the_project_needs():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert read("runtime-env.yaml")["pip"] == project["dependencies"]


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
