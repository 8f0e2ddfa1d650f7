import base64
import io
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests
from mlflow import MlflowClient
from PIL import Image

import hae
from hae.data.glyphs import render_glyph
from infra.services import NAMES, PROGRAMS
from pipeline.store.backends import open_storage
from tests.cluster.running import family
from tests.helpers import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("submitted")]

REFERENCE = render_glyph("A", 0, 32)
CHAMPION = "models:/hae@champion"


def in_base64(image):
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.fixture
def expected():
    return hae.load(Path(os.environ["HAE_OUT"], "model")).generate([REFERENCE], 2, seed=3)[0]


def test_the_store_and_mlflows_artifacts_are_in_s3_with_no_pickle(store):
    assert any(name.endswith("model/model.safetensors") for name in store.storage.listing("report/"))
    artifacts = open_storage("s3://hae/mlflow").listing("")
    assert {"MLmodel", "input_example.json", "model.safetensors", "report.html"} <= {
        Path(name).name for name in artifacts
    }
    assert not [name for name in artifacts if name.endswith((".pkl", ".pt", ".pth"))]
    assert "hae.merit" in MlflowClient().get_model_version_by_alias("hae", "champion").tags


def test_hae_load_takes_the_champions_address(expected):
    assert hae.load(CHAMPION).generate([REFERENCE], 2, seed=3)[0] == expected


def test_the_champion_loads_outside_the_checkout_from_its_own_code(expected, tmp_path):
    script = f"""
import mlflow, pandas, sys
model = mlflow.pyfunc.load_model({CHAMPION!r}, dst_path=".")
answer = model.predict(pandas.DataFrame({{"image": [sys.argv[1]]}}), params={{"n": 2, "seed": 3}})
print(sys.modules["hae"].__file__, *answer["images"][0], sep="\\n")
"""
    no_pickle = os.environ | {"MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false"}
    result = run([sys.executable, "-c", script, in_base64(REFERENCE)], cwd=tmp_path, env=no_pickle)
    code, *images = result.stdout.splitlines()[-3:]
    assert images == [in_base64(image) for image in expected], result.stdout
    assert (tmp_path / code).is_relative_to(tmp_path)


def test_mlflow_serves_the_champion_over_http(expected, start):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        PROGRAMS / "mlflow",
        "models",
        "serve",
        "-m",
        CHAMPION,
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        port,
    ]
    server = start(command, os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"})

    def ask(image):
        with suppress(requests.ConnectionError):
            request = {"dataframe_records": [{"image": image}], "params": {"n": 2, "seed": 3}}
            return requests.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=120)

    (row,) = server.until(lambda: (answer := ask(in_base64(REFERENCE))) is not None and answer.json())["predictions"]
    assert [Image.open(io.BytesIO(base64.b64decode(text))).tobytes() for text in row["images"]] == [
        i.tobytes() for i in expected
    ]
    assert (ask("AAAA").status_code, "not an image" in ask("AAAA").text) == (400, True)


def test_every_server_listens_on_loopback_and_no_secret_is_logged(services, submitted):
    processes = [process for name in NAMES for process in family(services.processes.find(name))]
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {c.laddr.ip for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN}
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    logs = submitted + "".join(services.processes.log(name).read_text() for name in NAMES)
    for name in ("AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN", "MLFLOW_TRACKING_PASSWORD"):
        assert os.environ[name] not in logs


def test_mlflow_asks_for_its_secret(services):
    api = f"{services.url('mlflow')}/api/2.0"
    right = ("admin", os.environ["MLFLOW_TRACKING_PASSWORD"])
    for page in ("mlflow/registered-models/search", "mlflow-artifacts/artifacts"):
        answers = [requests.get(f"{api}/{page}", auth=auth, timeout=30) for auth in (None, ("admin", "wrong"), right)]
        assert [answer.status_code for answer in answers] == [401, 401, 200]
    change = requests.post(f"{api}/mlflow/registered-models/create", json={"name": "new"}, timeout=30)
    assert change.status_code == 401


@pytest.fixture(scope="module")
def said(submitted):
    """The output of several commands by name. They run in one process, which spares all but one import."""
    too_large = "data --redo data --cluster.cpus_per_worker 3"
    commands = {
        "too large": too_large,
        "patient": f"{too_large} --device cpu --cluster.autoscales true --cluster.wait_seconds 1",
        "no GPU": "stylegan2 --stylegan2.steps 100000",
        "out in S3": "all --out s3://hae/out",
    }
    script = """
import json, sys, pipeline.run
for command in json.loads(sys.argv[1]):
    pipeline.run.main([*command.split(), "--preset", "smoke"])
    print("-----", flush=True)
"""
    result = run([sys.executable, "-c", script, json.dumps([*commands.values()])])
    assert result.returncode == 0, result.stdout
    return dict(zip(commands, result.stdout.split("-----\n"), strict=False))


def test_a_request_for_more_than_the_cluster_has_is_refused_or_waited_for(said):
    assert "error: the cluster has 2 CPU(s) and 0 GPU(s), too few" in said["too large"]
    assert "waiting up to 1 s for the cluster to grow" in said["patient"]
    assert "raise --cluster.wait_seconds" in said["patient"].splitlines()[-1]


def test_a_long_run_on_a_cluster_without_a_gpu_is_refused(said):
    assert "error: the cluster has no GPU" in said["no GPU"]


def test_out_can_be_in_s3(said):
    assert "error" not in said["out in S3"]
    names = set(open_storage("s3://hae/out").listing(""))
    assert {"report.html", "metrics.json", "model/config.json", "validation.txt"} <= names
