import json

import pytest

from tests.helpers import PIPELINE

pytestmark = pytest.mark.slow


def test_the_benchmark_gives_every_figure_and_leaves_nothing_in_the_store(store, start, tmp_path):
    flags = "--preset smoke --generate.method geodesic --stylegan2.adversary.r1_every 4 --cluster.checkpoint_seconds 1"
    start([*PIPELINE, "bench", *flags.split(), "--out", tmp_path]).ends()
    found = json.loads((tmp_path / "bench.json").read_text())
    assert min(found["ray_train"]["step_seconds"], *found["ray_train"]["bare_step_seconds"]) > 0
    assert [(row["workers"], row["cpus_each"]) for row in found["workers"]] == [(1, 1), (2, 1)]
    alone, pair = (row["exchange_share"] for row in found["workers"])
    assert alone == 0 < pair < 1
    sizes = {name: [row["images"] for row in rows] for name, rows in found["growth"].items()}
    assert sizes == {name: [72, 720] for name in ("data", "latents", "generate", "metrics")}
    assert not store.storage.listing("bench-")


def test_the_rehearsal_runs_every_stage_and_projects_the_real_steps(store, start, tmp_path):
    flags = "--preset smoke --methods [warp] --warp.steps 100000"
    output = start([*PIPELINE, "rehearse", *flags.split(), "--out", tmp_path]).ends()
    rows = json.loads((tmp_path / "rehearsal.json").read_text())
    assert list(rows) == ["data", "warp", "calibrate", "generate", "metrics", "classify", "report"]
    assert all(row.get("peak_memory_mb", row.get("head_memory_mb")) > 100 for row in rows.values())
    assert rows["warp"]["projected_seconds"] > 10 * rows["warp"]["seconds"]
    assert "The full run would take about" in output and not store.storage.listing("rehearse-")
