"""The smoke preset through the real command, on a Ray of its own and MLflow in SQLite."""

import os
import re
import shutil
import sys

import pytest
from mlflow import MlflowClient

import hae
from hae.data.glyphs import render_glyph
from hae.recipes.presets import SMOKE
from pipeline.graph import stages_for
from tests.helpers import PIPELINE, run

STAGES = [stage.name for stage in stages_for("all", SMOKE)]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("smoke") / "my run"


@pytest.fixture(scope="module")
def pipeline(out):
    def call(*arguments):
        result = run([*PIPELINE, *arguments, "--preset", "smoke", "--out", out])
        assert result.returncode == 0, result.stdout
        # Six steps teach the networks nothing, and the run says so.
        said = re.sub(r".*(classifier is right on|samples vary only|training warnings).*", "", result.stdout)
        assert not re.search("Traceback|[Ww]arning", said), result.stdout
        return result.stdout

    return call


@pytest.fixture(scope="module", autouse=True)
def first(pipeline):
    return pipeline("all")


@pytest.fixture(scope="module")
def client(out):
    return MlflowClient(f"sqlite:///{out}/mlflow.db", f"sqlite:///{out}/mlflow.db")


def runs(client, tag):
    found = client.search_runs([client.get_experiment_by_name("hae").experiment_id], order_by=["start_time DESC"])
    return [each for each in found if tag in each.data.tags]


def built_in(output):
    return set(re.findall(r"^(\w+): building", output, re.MULTILINE))


def test_it_builds_every_stage_and_says_where_the_results_are(first, out):
    assert built_in(first) == set(STAGES)
    assert {"report.html", "metrics.json", "model", "validation.txt", "mlflow.db"} <= {f.name for f in out.iterdir()}
    assert (out / "report.html").as_uri() in first and "one-shot accuracy" in first
    assert f"{sys.executable} -m hae generate" in first and f"{sys.executable} -m mlflow ui" in first
    assert len((out / "validation.txt").read_text().split()) == 2


def test_mlflow_has_a_child_for_each_stage_with_settings_curves_and_pictures(client):
    parent = runs(client, "hae.store")[-1]
    children = {
        r.data.tags["hae.stage"]: r
        for r in runs(client, "hae.build")
        if r.data.tags["mlflow.parentRunId"] == parent.info.run_id
    }
    assert set(children) == set(STAGES)
    assert {r.info.status for r in (parent, *children.values())} == {"FINISHED"}
    child = children["hae"]
    assert child.data.params["hae.lambda3"] == parent.data.params["hae.lambda3"]
    assert [point.step for point in client.get_metric_history(child.info.run_id, "latent")] == [1, 2, 3, 4, 5, 6]
    assert child.data.metrics["system/memory_mb"] > 100
    pictures = [f.path for f in client.list_artifacts(child.info.run_id, "images") if f.path.endswith(".png")]
    assert sorted(re.search(r"step\D+(\d+)", path)[1] for path in pictures) == ["0", "3", "6"]
    assert len({point.timestamp for point in client.get_metric_history(child.info.run_id, "system/memory_mb")}) == 6
    assert "accuracy" in child.data.metrics
    described = client.get_model_version("hae", "1").description
    assert 'hae.load("models:/hae/1")' in described and "| TrivialAugmentWide |" in described
    assert "unseen/crop_flip/retention_dinov2" in parent.data.metrics


def test_the_champion_is_the_model_in_out(out, tmp_path):
    render_glyph("A", 0, 32).save(tmp_path / "a.png")
    command = [
        sys.executable,
        "-c",
        "import hae.cli; hae.cli.main()",
        "generate",
        "models:/hae@champion",
        "a.png",
        "--out",
        ".",
    ]
    result = run(command, cwd=tmp_path, env=os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{out}/mlflow.db"})
    assert "wrote 8 images" in result.stdout, result.stdout
    expected = hae.load(out / "model").generate([tmp_path / "a.png"])[0][0]
    assert hae.read_image(tmp_path / "a-000.png", 32).tobytes() == expected.tobytes()


def test_a_second_run_builds_nothing_and_points_to_the_first(pipeline, client):
    versions = len(client.search_model_versions())
    output = pipeline("all")
    assert built_in(output) == set()
    assert "Ray:" not in output
    assert len(client.search_model_versions()) == versions
    pointers = runs(client, "hae.made_by")[: len(STAGES)]
    assert {client.get_run(r.data.tags["hae.made_by"]).data.tags["hae.stage"] for r in pointers} == set(STAGES)


def test_changing_lambda3_outdates_hae_and_what_follows(pipeline):
    status = pipeline("status", "--hae.lambda3", "0.7")
    assert re.search(r"hae +to do +hae.lambda3 was [\d.]+, now 0.7\n", status)
    assert re.search("generate +to do +waits for hae\n", status)
    assert re.findall(r"^(\w+) +to do", status, re.MULTILINE) == ["hae", "generate", "metrics", "classify", "report"]


def test_a_moved_run_folder_keeps_its_registry_and_artifacts(out, tmp_path):
    moved = shutil.copytree(out, out.with_name("moved é"))
    hidden = out.rename(out.with_name("hidden"))
    try:
        load = "import hae; print(hae.load('models:/hae@champion').methods)"
        result = run(
            [sys.executable, "-c", load], env=os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{moved}/mlflow.db"}
        )
        assert "'warp'" in result.stdout, result.stdout
        again = run([*PIPELINE, "all", "--preset", "smoke", "--out", moved])
        assert again.returncode == 0 and not built_in(again.stdout) and not out.exists(), again.stdout
        client = MlflowClient(f"sqlite:///{moved}/mlflow.db")
        (parent,) = runs(client, "hae.store")
        assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]
        assert {child.data.tags["hae.stage"] for child in runs(client, "hae.build")} == set(STAGES)
        (earlier,) = client.search_experiments(filter_string="name LIKE 'hae before the move of %'")
        assert len(client.search_runs([earlier.experiment_id])) > len(STAGES)
    finally:
        hidden.rename(out)
