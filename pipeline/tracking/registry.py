"""One registry version for each model digest, and the rule that picks a name's champion."""

import base64
import io
import json
import shlex
import shutil
import tempfile
import warnings
from contextlib import redirect_stderr
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, DataType

import hae
from hae.data.glyphs import render_glyph
from hae.data.images import png
from hae.errors import HaeWarning
from hae.figures.tables import heading, with_interval
from hae.methods import declared_options
from hae.metrics.protocol import FIELD_VERSION
from hae.metrics.scores import merit
from pipeline.pages.comparison import is_comparable, labels_in
from pipeline.pages.titles import titled_report
from pipeline.store.artifacts import Artifact, digest_of
from pipeline.tracking.runs import Tracker, numbers_in
from pipeline.tracking.server import run_page, without_password

CHAMPION = "champion"
IMAGE_CODECS = ("pillow", "pi-heif", "imagecodecs", "tifffile")
SERVING_NEEDS = ("mlflow", "torch", "torchvision", "geoopt", "safetensors", "numpy", "pandas", *IMAGE_CODECS)


def standing(metrics: dict[str, Any], data_digest: str) -> dict[str, str]:
    """A version's tags. Two merits can be compared only if their `hae.measured_on` is the same."""
    validation = metrics["validation"]
    scores = validation["scores"][metrics["config"]["generate"]["method"]]
    diversity = next(value for name, value in scores.items() if name.startswith("diversity_"))
    conditions = [data_digest, metrics["networks"]["diversity"], metrics["judge_size"], metrics["data"]["validation"]]
    if metrics["protocol"] != "standard":
        conditions += [metrics["protocol"], FIELD_VERSION, metrics["config"]["metrics"].get("table1")]
    if metrics["config"]["data"].get("train_on_validation"):
        conditions.append("trained on")
    if metrics["data"].get("held_out", "classes") != "classes":  # The seed says which images.
        conditions.append(metrics["config"]["seed"])
    return ({"hae.final": "true"} if "final" in metrics else {}) | {
        "hae.merit": repr(merit(scores["retention_dinov2"], diversity, validation["classes"])),
        "hae.measured_on": digest_of([*conditions, metrics["config"]["data"]["resolution"]])[:16],
    }


def verdict(challenger: dict[str, str], champion: dict[str, str]) -> tuple[bool, str]:
    """Whether the challenger takes the alias, and why."""
    if challenger["hae.measured_on"] != champion.get("hae.measured_on"):
        return False, "its scores come from other validation data or networks: move the alias in MLflow if you want it"
    ours = float(challenger["hae.merit"])
    theirs = float(champion["hae.merit"])
    if ours == theirs and "hae.final" in challenger and "hae.final" not in champion:
        return True, "it has the same scores, and was trained on every class"
    return ours > theirs, f"its validation merit is {ours:.4f} against {theirs:.4f}"


def description(name: str, version: str, metrics: dict[str, Any]) -> str:
    """A version's scores and how to load it, in Markdown."""
    scores = metrics["unseen"]["scores"]
    labels = labels_in(metrics)
    shown = [score for score in scores["copy"]["intervals"] if not score.startswith(("kid", "precision", "recall"))]
    rows = [["Outputs", *map(heading, shown)], ["---"] * (1 + len(shown))]
    for source, values in scores.items():
        cells = (with_interval(values[s]) if is_comparable(scores, source, s) else "n/a" for s in shown)
        rows.append([labels.get(source, source), *cells])
    tracking_uri = shlex.quote(without_password(mlflow.get_tracking_uri()))
    return "\n".join(
        [
            f"Its default method is {metrics['config']['generate']['method']}. To load it, set MLFLOW_TRACKING_URI to "
            "this MLflow's address. The run that registered it used:\n",
            f"```sh\nexport MLFLOW_TRACKING_URI={tracking_uri}\n```\n",
            f'```python\nimport hae\nmodel = hae.load("models:/{name}/{version}")',
            'images = model.generate(["photo.jpg"], n=8)[0]\n```\n',
            "Scores on held-out data:\n",
            *(f"| {' | '.join(row)} |" for row in rows),
        ]
    )


def signature() -> ModelSignature:
    # MLflow needs a default for each. An empty string and None stand for the model's own.
    defaults = [("n", "long", 8), ("seed", "long", 0), ("method", "string", ""), ("size", "string", "")]
    types = {float: "double", int: "long", bool: "boolean", str: "string"}
    unset = [(name, types[option.kind], None) for name, option in declared_options().items()]
    return ModelSignature(
        Schema([ColSpec("string", "image")]),
        Schema([ColSpec(Array(DataType.string), "images")]),
        ParamSchema([ParamSpec(*entry) for entry in (*defaults, *unset)]),
    )


def _log_model(tracker: Tracker, folder: Path) -> Any:
    example = base64.b64encode(png(render_glyph("R", 0, 64))).decode()
    # MLflow tries the model on the example, whose size says nothing of the user's images.
    quietly = warnings.catch_warnings(action="ignore", category=HaeWarning)
    with tempfile.TemporaryDirectory() as scratch, mlflow.start_run(tracker.parent), quietly:
        code = shutil.copytree(
            Path(hae.__file__).parent, Path(scratch, "hae"), ignore=shutil.ignore_patterns("__pycache__")
        )
        return mlflow.pyfunc.log_model(
            name="model",
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={"model": str(folder)},
            code_paths=[str(code)],
            signature=signature(),
            input_example=pd.DataFrame({"image": [example]}),
            pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in SERVING_NEEDS],
        )


def register(tracker: Tracker, name: str, report: Artifact) -> str:
    """Register the report's model unless a version has it already. Returns a line for the user."""
    client = tracker.client
    folder = tracker.store.fetch(report)
    metrics = json.loads((folder / "metrics.json").read_text())
    scores = numbers_in({part: metrics[part] for part in ("validation", "unseen", "classifier")})
    tracker.log_numbers(tracker.parent, scores)
    client.log_artifact(tracker.parent, str(folder / "metrics.json"))
    client.log_text(tracker.parent, titled_report(tracker.store, report, tracker.data).decode(), "report.html")
    report_page = run_page(tracker.experiment, tracker.parent, "artifacts/report.html")
    tracker.describe("report", f"[The report]({report_page}), with the model's samples and scores")

    digest = digest_of({file: sha for file, sha in report.files.items() if file.startswith("model/")})
    versions = client.search_model_versions(f"name = '{name}' and tags.`hae.model_digest` = '{digest}'")
    tags = standing(metrics, tracker.tags["hae.data_digest"])
    if versions:
        version = versions[-1]
    else:
        logged = _log_model(tracker, folder / "model")
        with redirect_stderr(io.StringIO()):  # It would announce the version before we do.
            version = mlflow.register_model(logged.model_uri, name, tags=tags | {"hae.model_digest": digest})

        client.update_model_version(name, version.version, description(name, version.version, metrics))

    line = f"{name} version {version.version}"
    holder = client.get_registered_model(name).aliases.get(CHAMPION)
    if holder is None:  # This is the first version, or the champion has been deleted.
        rivals = client.search_model_versions(
            f"name = '{name}' and tags.`hae.measured_on` = '{tags['hae.measured_on']}'"
        )
        best = max([*rivals, version], key=lambda each: (float(each.tags["hae.merit"]), "hae.final" in each.tags))
        holder = best.version
        client.set_registered_model_alias(name, CHAMPION, holder)
    if str(holder) == str(version.version):
        return f"{line}, the champion"
    wins, reason = verdict(tags, client.get_model_version(name, holder).tags)
    if not wins:
        return f"{line}; version {holder} stays champion, as {reason}"
    client.set_registered_model_alias(name, CHAMPION, version.version)
    return f"{line}, the new champion, as {reason}"
