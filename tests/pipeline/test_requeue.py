from dataclasses import replace

import pytest

from pipeline.cli.options import parse_options
from pipeline.cluster.lease import Lease
from pipeline.execution.scheduler import Scheduler
from pipeline.graph import stages_for


@pytest.mark.parametrize(("job", "is_done"), [("first", True), ("second", False), ("", False)])
def test_a_redo_counts_as_done_only_for_the_job_that_did_it(built, tmp_path, monkeypatch, job, is_done):
    built = built.fork(tmp_path / "store")
    earlier = built.artifacts["data"]
    built.store.commit(
        built.store.stage_outputs(
            replace(earlier.attempt, number=2, name="2-redone"), built.folder("data"), earlier.facts | {"job": "first"}
        )
    )
    monkeypatch.setenv("HAE_JOB_ID", job)
    options = parse_options(["data", "--preset", "smoke", "--redo", "data", "--out", str(tmp_path)])
    scheduler = Scheduler(options, Lease(options, built.store, ""), built.source, {})
    assert scheduler.finds(stages_for("data", options.recipe)) == is_done
