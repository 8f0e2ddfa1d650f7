"""Two studies on Ray Tune, with S3 and an MLflow server. `losses` is killed, and resumed by `ray job submit`."""

import io
import os
import re

import pandas as pd
import pytest
from mlflow import MlflowClient

from pipeline.store.backends import open_storage
from tests.cluster.running import Running, family, kill
from tests.helpers import SWEEPS, assert_shown_whole, run

pytestmark = pytest.mark.slow

# A fixed lambda2 of that size overflows, and so some trials of `losses` fail.
SPACE = """
losses: {trials: 10, rungs: 2, reduction: 6, retention: 0, radii: [6.21, 5], steps: [8], lambda2: [1e38, 1e38]}
methods: [geodesic]
grid: {values: {hae: {lambda3: [0, 1]}}}
"""
TRIALS = {"losses": 10, "grid": 5}
OUT = "s3://hae/swept"


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    (space := tmp_path_factory.mktemp("space") / "space.yaml").write_text(SPACE)
    return ["--preset", "smoke", "--config", space, "--out", OUT, "--name", "swept"]


@pytest.fixture(scope="module")
def before(store, flags):
    """The trials' files in the store, once the first run of `losses` has been killed."""
    first = Running([*SWEEPS, "losses", *flags], None)
    try:
        first.says(r"losses: \d+/10 (?:finished|stopped)", 2)
    finally:
        kill(family(first.process))
    return {name: tag for name, tag in store.storage.listing("trials/").items() if "/manifest-" in name}


@pytest.fixture(scope="module")
def output(services, flags, before):
    script = 'source "$0" && ray job submit -- python -m sweeps.run "$@"'
    command = ["bash", "-c", script, services.folder / "env.sh", *TRIALS, *flags]
    result = run(command, env={"PATH": os.defpath}, cwd=services.folder, timeout=1800)
    assert result.returncode == 0, result.stdout
    assert "Traceback" not in result.stdout, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def trials(output):
    return {study: pd.read_parquet(io.BytesIO(read(f"{study}/trials.parquet"))) for study in TRIALS}


def read(name):
    return open_storage(f"{OUT}/sweeps").read(name)


def test_every_study_ends_and_builds_nothing_upstream_again(trials, output):
    assert {study: len(table) for study, table in trials.items()} == TRIALS
    assert all(set(table.state) == {"finished"} for study, table in trials.items() if study != "losses")
    assert set(re.findall(r"^(\w+): building", output, re.MULTILINE)) <= {
        "data",
        "generate",
        "metrics",
        "classify",
        "report",
    }
    assert trials["grid"].fd_dinov2.nunique() == 5


def test_the_killed_study_repeats_no_finished_trial(before, trials, output, store):
    assert 2 <= int(re.search(r"losses: 10 trial\(s\), (\d) already done", output)[1]) < 10
    now = store.storage.listing("trials/")
    assert before.items() <= now.items()
    for manifest in before:
        folder = manifest.rpartition("/")[0]
        assert sum(name.startswith(folder) and name.endswith("outcome.json") for name in now) == 1
        assert folder.removeprefix("trials/").partition("-")[0] in set(trials["losses"].trial)


def test_a_failed_trial_is_recorded_and_a_model_at_chance_is_not_recommended(trials):
    table = trials["losses"]
    failed = table[table.state == "failed"]
    assert len(failed) > 0
    assert set(failed.trial) == set(table[~table.adaptive_lambda2].trial)
    assert failed.error.str.contains("diverged").all()
    assert b"diverged" in read("losses/report.html")
    assert set(table[table.state == "stopped"].steps) == {1}
    assert b"Nothing is recommended for geodesic" in read("losses/report.html")
    assert read("losses/best.yaml") is None


def test_mlflow_has_one_parent_for_a_study_and_a_child_with_a_grid_for_each_trial(trials):
    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("swept").experiment_id])
    for study, table in trials.items():
        (parent,) = [r for r in runs if r.data.tags.get("hae.study") == study and "hae.sweep" in r.data.tags]
        children = [r for r in runs if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
        assert parent.info.status == "FINISHED"
        assert sorted(r.data.tags["hae.trial"] for r in children) == sorted(table.trial)
        assert sum(r.info.status == "FAILED" for r in children) == sum(table.state == "failed")
        child = next(r for r in children if r.info.status == "FINISHED")
        assert [file.path for file in client.list_artifacts(child.info.run_id)] == ["samples.png"]
        assert child.data.params and child.data.metrics


def test_tensorboard_reads_each_trials_parameters_and_scores(trials, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    row = trials["grid"].iloc[1]
    (tmp_path / "events.out.tfevents.0").write_bytes(read(f"grid/tensorboard/{row.trial}/events.out.tfevents.0"))
    events = EventAccumulator(str(tmp_path)).Reload()
    start = metadata.parse_session_start_info_plugin_data(
        events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    )
    assert start.hparams["hae.lambda3"].number_value == row["hae.lambda3"] == 1
    assert start.hparams["method"].string_value == "geodesic"
    assert events.Scalars("fd_dinov2")[0].value == pytest.approx(row.fd_dinov2)


@pytest.mark.parametrize("folder", ["losses", "grid"])
def test_a_browser_shows_each_report_whole_with_nothing_fetched(output, browser, folder, tmp_path):
    (tmp_path / "report.html").write_bytes(read(f"{folder}/report.html"))
    assert_shown_whole(browser, tmp_path / "report.html")
