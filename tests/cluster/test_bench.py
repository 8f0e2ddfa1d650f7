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
    sizes = {name: [row["images"] for row in rows] for name, rows in found["growth"].items()}
    assert sizes == {name: [72, 720] for name in ("data", "latents", "generate", "metrics")}
    assert not store.storage.listing("bench-")
