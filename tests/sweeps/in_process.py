"""Run studies without Ray."""

import os
import shutil
import warnings

import mlflow
import pytest
from ray import cloudpickle

from sweeps.execution.trials import Result, carry_out
from sweeps.run import main
from tests.helpers import assert_shown_whole, restore_logs


@pytest.fixture
def sweep(copy, monkeypatch, capsys, request):
    """Runs a command, opens its report in a browser, and returns the study's folder. `sweep.ran` lists the trials
    that did any work.

    `home` is another store's folder.
    """

    def loop(_lease, _config, _gpus, search, ended, _tick):
        trial_for = cloudpickle.loads(cloudpickle.dumps(search.trial_for))  # As it reaches a worker.
        for trial in map(trial_for, search.points):
            call.ran.append(trial.params)
            carry_out(trial, lambda *_: None)
            ended(Result.read(trial))

    def call(study, *flags, home=None):
        call.ran = []
        out = (home or copy.store.storage.root).parent
        assert main([study, "--preset", "smoke", "--out", str(out), *flags]) == 0, capsys.readouterr()
        if shutil.which("chromium") or os.environ.get("CI") == "true":
            assert_shown_whole(request.getfixturevalue("browser"), out / "sweeps" / study / "report.html")
        else:
            warnings.warn("chromium is not installed, so no report is opened", stacklevel=1)
        return out / "sweeps" / study

    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setattr("sweeps.execution.tuning.run_on_tune", loop)
    monkeypatch.setattr("hae.metrics.protocol.FIELD_OUTPUTS", 12)
    yield call
    restore_logs()
    mlflow.set_tracking_uri(None)
