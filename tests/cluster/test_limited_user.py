"""A user who may touch one prefix of a bucket, and whose S3 address is only in a config file."""

import json
import os
import secrets

import boto3
import pytest
from botocore.exceptions import ClientError

from infra.services import PORTS, Services
from tests.cluster.running import eventually
from tests.helpers import SWEEPS

pytestmark = pytest.mark.slow

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def limited(tmp_path, monkeypatch):
    """That user's environment, for an S3 server of this test's own."""
    monkeypatch.setattr("infra.services.PORTS", dict.fromkeys(PORTS, 0))
    server, key, secret = Services(tmp_path), secrets.token_hex(10), secrets.token_hex(20)
    owner = server.environment()
    identities = [
        ("owner", *(owner[name] for name in KEYS), ["Admin", "Read", "Write", "List"]),
        ("limited", key, secret, [f"{action}:hae/team/*" for action in ("Read", "Write", "List")]),
    ]
    users = [{"name": n, "credentials": [{"accessKey": k, "secretKey": s}], "actions": a} for n, k, s, a in identities]
    (tmp_path / "users.json").write_text(json.dumps({"identities": users}))
    (tmp_path / "config").write_text(f"[default]\nregion = us-east-1\nendpoint_url = {server.url('s3')}\n")
    plain = {
        name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "RAY_", "MLFLOW_", "HAE_"))
    }
    server.start_s3(plain, f"-s3.config={tmp_path / 'users.json'}")
    try:
        eventually(lambda: server.answers("s3"), 60)
        s3 = boto3.Session(key, secret, region_name="us-east-1").client("s3", endpoint_url=server.url("s3"))
        for refused in (s3.head_bucket, lambda **bucket: s3.put_object(Key="other/x", Body=b"", **bucket)):
            with pytest.raises(ClientError, match=r"403|AccessDenied"):
                refused(Bucket="hae")
        yield (
            plain
            | dict(zip(KEYS, (key, secret), strict=True))
            | {
                "AWS_CONFIG_FILE": str(tmp_path / "config"),
                "AWS_EC2_METADATA_DISABLED": "true",
                "HAE_CACHE": str(tmp_path / "cache"),
            }
        )
    finally:
        server.down()


def test_that_user_can_train_and_tune(limited, start, tmp_path):
    flags = "--preset smoke --method warp --benchmark.seeds 1 --cluster.workers 2 --store s3://hae/team/store"
    output = start([*SWEEPS, "benchmark", *flags.split(), "--out", tmp_path / "out"], limited).ends()
    assert "training on 2 worker" in output and "4/4 finished" in output
