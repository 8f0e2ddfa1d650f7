import json
from dataclasses import replace

import pytest
import torch

from hae.bench import checks
from hae.bench.meters import FlopCounter
from hae.bench.speed import measure
from hae.bench.workbench import Workbench, endless
from hae.cli import main
from hae.compute import Compute
from hae.configs import with_settings
from hae.recipes.presets import SMOKE
from hae.training.job import Job
from hae.training.phases import Descent
from tests.helpers import only

QUICK = with_settings(SMOKE, {"stylegan2.adversary.r1_every": 2, "stylegan2.path_every": 2})


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Workbench(Job(endless(QUICK, batch=4)), tmp_path_factory.mktemp("bench"))


def test_the_command_prints_json_for_the_rows_asked_for(capsys):
    assert main(["bench", "--preset", "smoke", "--json", "--seconds", "0", "--only", "hae", "--only", "invert"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert {name: row["batch"] for name, row in rows.items()} == {"hae": SMOKE.hae.batch, "invert": 32}
    assert all(row["peak_memory_mb"] > 100 for row in rows.values())


@pytest.mark.parametrize(("name", "images"), [("stylegan2", 4), ("psp", 4), ("warp", 8), ("generate", 2)])
def test_each_other_row_is_measured(bench, name, images):
    row = measure(name, bench, 2, 0)
    assert row["batch"] == images
    assert row["images_per_second"] > 0 and row["gflop_per_image"] > 0 and 0 < row["matmul_share"] < 1


def test_a_mixture_is_timed_before_its_calibration(tmp_path):
    recipe = with_settings(SMOKE, {"methods": ("warp", "analogy", "auto"), "generate.method": "auto"})
    model = Workbench(Job(recipe), tmp_path).model("auto")
    assert [name for name, _ in model.method("auto").config.components] == ["crop", "exposure", "warp", "analogy"]


def test_a_round_holds_each_lazy_penalty(bench):
    assert [bench.training(name).loop.period for name in ("stylegan2", "psp", "hae")] == [4, 4, 1]


@pytest.mark.parametrize("flags", [["--preset", "huge"], ["--only", "gan"], ["--batch", "1"], ["--seconds", "nan"]])
def test_a_bad_flag_is_named(flags, capsys):
    assert main(["bench", *flags]) == 1
    assert flags[0][2:] in capsys.readouterr().err


def test_flops_are_counted_forward_and_backward():
    x = torch.ones(2, 3, 8, 8)
    weight = torch.ones(5, 3, 3, 3, requires_grad=True)
    with FlopCounter() as counter:
        torch.conv2d(x, weight, padding=1).sum().backward()
    assert counter.flops == 2 * (2 * 2 * 5 * 64 * 27)


def test_the_checks_fail_on_a_device_that_miscalculates_or_does_not_learn(bench, monkeypatch):
    bench = replace(bench, job=replace(bench.job, config=only(bench.recipe, "geodesic")))
    assert [verdict.passed for verdict in checks.agreement(bench)] == [True] * 5

    place = Compute.place
    placed = []

    def place_wrongly_the_second_time(compute, *networks):
        place(compute, *networks)
        placed.append(networks)
        if len(placed) == 2:
            for weight in networks[0].parameters():
                weight.data *= 1.2

    with monkeypatch.context() as patch:
        patch.setattr(Compute, "place", place_wrongly_the_second_time)
        assert not next(checks.agreement(bench)).passed
    monkeypatch.setattr(Descent, "step", lambda *_: None)
    assert [verdict.passed for verdict in checks.learning(bench, steps=2)] == [False] * 3
