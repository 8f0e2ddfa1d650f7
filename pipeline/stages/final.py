"""`final`: the model that was trained on every class, with the scores and the report of the run that chose it."""

import json
from pathlib import Path

from hae.figures.pages import with_notice
from hae.training.stage import Stage
from pipeline.execution.job import StoreJob
from pipeline.models import ModelStageConfig, model_sections, model_stages, save_model

NOTICE = (
    "The model beside this report was trained again on every class, by --final. "
    "The scores and pictures here are of the run that chose its settings, which held classes out."
)


def run(job: StoreJob, out: Path) -> None:
    """Its `calibrate` and `report` are the choosing run's, and its other inputs are its own."""
    save_model(job, out / "model")
    chosen = job.input("report")
    metrics = json.loads((chosen / "metrics.json").read_text())
    classes = json.loads((job.input("data") / "classes.json").read_text())["roles"]
    metrics["final"] = {"classes": len(classes), "scores_of": job.inputs["report"].attempt.key}
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1))
    (out / "report.html").write_text(with_notice((chosen / "report.html").read_text("utf-8"), NOTICE), "utf-8")


STAGE = Stage(
    "final", ("data", "report"), ModelStageConfig, run=run, more_needs=model_stages, more_sections=model_sections
)
