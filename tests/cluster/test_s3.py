"""The store and a training loop in this process, against a real S3 server behind a proxy that fails."""

import random
import time
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from hae.recipes.presets import SMOKE
from pipeline.execution.inline import build_here
from pipeline.inputs.data import read_source
from pipeline.inputs.origin import read_start
from pipeline.store import backends, background, s3
from pipeline.store.artifacts import Attempt, Store
from pipeline.store.backends import StorageError, open_storage
from pipeline.store.checkpoints import list_checkpoints, save_checkpoint
from pipeline.store.record import Record
from tests.helpers import Built, changed

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(proxy, monkeypatch, request):
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(backends, "LONGEST_PAUSE_SECONDS", 0.1)
    return open_storage(f"s3://hae/out/{request.node.name}")


def first_times(count, fault, method):
    faults = iter([fault] * count)
    return lambda requested, path: next(faults, None) if requested == method else None


def test_the_keys_of_all_these_tests_have_rights_on_a_few_prefixes_only(bucket, proxy):
    with pytest.raises(ClientError, match="403"):
        s3.client(impatient=True).head_bucket(Bucket="hae")
    with proxy.failing(lambda *_: None), pytest.raises(StorageError, match="AccessDenied"):
        open_storage("s3://hae/other").write("file", b"")
    assert len(proxy.requests) == 1, "a refusal is not repeated"


def test_a_cut_download_is_fetched_again(bucket, proxy, tmp_path):
    content = random.Random(0).randbytes(100_000)
    bucket.write("file", content)
    with proxy.failing(first_times(2, "cut", "GET")):
        assert bucket.read("file") == content
    assert len(proxy.requests) == 3
    # More often than boto3's own downloader tries.
    with proxy.failing(first_times(7, "cut", "GET")):
        assert bucket.get("file", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == content


@pytest.mark.parametrize("fault", ["500", "reset"])
def test_an_upload_in_parts_is_repeated(bucket, proxy, tmp_path, fault):
    content = random.Random(0).randbytes(9 << 20)
    (tmp_path / "file").write_bytes(content)
    with proxy.failing(first_times(3, fault, "PUT")):
        bucket.put("file", tmp_path / "file")
    assert bucket.read("file") == content


def test_boto3s_own_number_of_attempts_is_the_users(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setattr(backends, "FIRST_CONTACT_SECONDS", 0)
    with proxy.failing(lambda *_: "500"), pytest.raises(StorageError):
        bucket.read("file")
    assert len(proxy.requests) == 2


def test_a_server_that_never_answered_gets_less_patience_than_an_outage(bucket, proxy, monkeypatch):
    monkeypatch.setattr(backends, "FIRST_CONTACT_SECONDS", 0)
    with proxy.failing(first_times(1, "500", "GET")), pytest.raises(StorageError, match="S3 failed at s3://hae/out"):
        bucket.read("file")
    bucket.write("file", b"content")
    with proxy.failing(first_times(3, "500", "GET")):
        assert bucket.read("file") == b"content"
    with proxy.failing(lambda *_: "500"), pytest.raises(StorageError, match="S3 failed at s3://hae/out"):
        replace(bucket, patience=1).read("file")


def test_a_versioned_bucket_keeps_no_pruned_checkpoint(s3_server, bucket, monkeypatch, tmp_path):
    owner = s3_server.s3_client()
    owner.create_bucket(Bucket="versioned")
    owner.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    with monkeypatch.context() as patch:
        patch.setattr(s3, "client", lambda impatient: owner)
        store = Store(open_storage("s3://versioned"))
        attempt = Attempt.begin("stage", "key", 1)
        (tmp_path / "file").write_text("weights")
        for step in range(1, 6):
            save_checkpoint(store, attempt, step, tmp_path / "file")
    names = [version["Key"] for version in owner.list_object_versions(Bucket="versioned")["Versions"]]
    assert sorted(name[-13:] for name in names if name.endswith(".safetensors")) == ["4.safetensors", "5.safetensors"]


@pytest.mark.parametrize(("size", "due"), [(1000, True), (100_000, False)])
def test_a_large_checkpoint_goes_to_s3_less_often(bucket, monkeypatch, size, due):
    monkeypatch.setattr(background, "S3_BYTES_PER_INTERVAL", 1000)
    monkeypatch.setattr(background, "TRAINING_PER_SAVING", 0)
    with background.CheckpointUploader(Store(bucket), Attempt.begin("stage", "key", 1), "", 1, 1) as uploader:
        uploader.save(1, lambda file: file.write_bytes(bytes(size)))
    time.sleep(1)
    assert uploader.due() == due


def test_a_run_can_start_from_a_stage_in_s3(bucket, built):
    for stage in ("psp", "hae"):
        for name in built.store.storage.listing(f"{stage}/{built.artifacts[stage].attempt.key}/"):
            bucket.put(name, built.store.storage.root / name)
    in_s3 = read_start(f"{bucket.uri}/{built.artifacts['hae'].name_of('')}", tuned=False)
    assert in_s3.digest == read_start(str(built.folder("hae")), tuned=False).digest


def test_steps_go_on_while_every_request_hangs(bucket, proxy):
    recipe = changed(SMOKE, "stylegan2.steps", 100)
    built = Built(recipe, Store(bucket), read_source(None, None, recipe.data, recipe.seed))
    built.artifacts["data"] = built.build("data")
    steps_while_hanging = []

    def after_step(training):
        proxy.fault = lambda method, path: None if path.endswith(("/source", "/steps-100")) else "hang"
        paths = " ".join(path for _, path in proxy.hanging)
        if all(name in paths for name in ("progress.json", "/stop", ".safetensors")):
            steps_while_hanging.append(training.state.step)
        else:
            time.sleep(0.1)
        if training.state.step == 100:
            proxy.released.set()

    with proxy.failing(lambda *_: None):
        artifact = build_here(built.plan("stylegan2"), built.job("stylegan2"), 0.5, after_step)
    assert len(steps_while_hanging) > 10
    assert list_checkpoints(built.store, "stylegan2/")[0].step == 100
    record = Record.read(built.store, artifact.attempt)
    assert record.curves[-1]["step"] == 100
    assert all(bucket.read(name) for _, name in record.pictures)
