"""How every run ends: results are copied to --out, and MLflow is brought up to date from the store."""

import json
import logging
import shlex
import sys
from collections.abc import Mapping

from hae.errors import one_line
from pipeline.cli.options import Options
from pipeline.execution.scheduler import Build
from pipeline.graph import EVERY_STAGE, EXTRA
from pipeline.pages.table1 import as_text, table1_section
from pipeline.pages.titles import titled_report
from pipeline.pages.verdict import verdict
from pipeline.store.artifacts import Artifact, Store
from pipeline.store.backends import Folder
from pipeline.tracking.registry import register
from pipeline.tracking.runs import Tracker
from pipeline.tracking.server import MLFLOW_FAILURES, viewer

log = logging.getLogger(__name__)


def _report(builds: Mapping[str, Build]) -> Artifact | None:
    """What holds the model, the scores and the page."""
    build = builds.get("final") or builds.get("report")
    return build.artifact if build else None


def record(tracker: Tracker, builds: Mapping[str, Build], name: str | None = None) -> str | None:
    """End the run in MLflow. Given a name, register the report's model under it, and return a line for the user."""
    try:
        tracker.sync(builds)
        report = _report(builds)
        registered = register(tracker, name, report) if name and report else None
        tracker.client.set_terminated(tracker.parent)
    except MLFLOW_FAILURES as error:
        log.warning(
            "MLflow's record is not complete (%s): when it is back, the same command completes it, and trains nothing",
            one_line(error)[:120],
        )
        return None
    return registered


def _copy_out(artifact: Artifact, store: Store, options: Options, prefix: str) -> None:
    for file in artifact.files:
        if file == "report.html":
            options.out.write(prefix + file, titled_report(store, artifact, options.data))
        else:
            options.out.put(prefix + file, store.fetch(artifact) / file)


def publish(options: Options, tracker: Tracker, builds: Mapping[str, Build], data: Artifact | None = None) -> None:
    """`data` is the stage whose split the scores rest on, if that is not among the builds."""
    artifacts = {stage: build.artifact for stage, build in builds.items() if build.artifact}
    store = tracker.store
    report = _report(builds)
    options.out.put("validation.txt", store.fetch(data or artifacts["data"]) / "validation.txt")
    if report:
        _copy_out(report, store, options, "")

    extra = artifacts[options.command] if options.command in EXTRA else None
    if extra:
        _copy_out(extra, store, options, f"{options.command}/")

    registered = record(tracker, builds, options.name if report else None)

    out = options.out.uri
    local = isinstance(options.out, Folder)
    link = options.out.root.as_uri() if isinstance(options.out, Folder) else out
    log.info("")
    if report:
        metrics = json.loads((store.fetch(report) / "metrics.json").read_text())
        log.info("%s\n", "\n".join(verdict(metrics)))
        table1 = table1_section(metrics)
        if table1:
            log.info("%s\n", as_text(table1))
        log.info("Report    %s/report.html", link)
        log.info("Model     %s/model", out)
    elif extra:
        summary = EVERY_STAGE[options.command].summary
        assert summary is not None
        log.info("%s\n", "\n".join(summary(store.fetch(extra))))
        log.info("Report    %s/%s/report.html", link, options.command)
    else:
        log.info("Outputs   %s/%s", store.storage.uri, artifacts[options.command].name_of(""))
    if registered:
        log.info("Registry  %s", registered)
    log.info("MLflow    %s", viewer(tracker.experiment, tracker.parent))
    if report:
        python = shlex.quote(sys.executable) if local else "python"
        model = f"{out}/model" if local else f"models:/{options.name}@champion"
        log.info("Next      %s -m hae generate %s YOUR_IMAGE --out generated", python, shlex.quote(model))
        if options.data is None:
            log.info("          %s -m pipeline.run all --preset photos --data YOUR_FOLDER", python)
    elif not extra:
        log.info("Next      the same command with `all` builds the rest")
