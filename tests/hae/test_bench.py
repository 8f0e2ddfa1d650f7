import json
from itertools import islice

import pytest
import torch

from hae.bench import checks
from hae.bench.meters import FlopCounter
from hae.bench.speed import measure
from hae.bench.workloads import benchmarks
from hae.cli import main
from hae.compute import Compute
from hae.recipes.presets import SMOKE
from hae.training.phases import Descent
from tests.helpers import changed

QUICK = changed(changed(SMOKE, "stylegan2.adversary.r1_every", 2), "stylegan2.path_every", 2)


def test_the_command_prints_json_for_the_rows_asked_for(capsys):
    assert main(["bench", "--preset", "smoke", "--json", "--seconds", "0", "--only", "hae", "--only", "invert"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert {name: row["batch"] for name, row in rows.items()} == {"hae": SMOKE.hae.batch, "invert": 32}
    assert all(row["peak_memory_mb"] > 100 for row in rows.values())


@pytest.mark.parametrize("name", ["stylegan2", "psp", "warp", "generate"])
def test_each_other_row_is_measured(name):
    row = measure(name, QUICK, Compute(), 2, 0)
    assert row["images_per_second"] > 0 and row["gflop_per_image"] > 0 and 0 < row["matmul_share"] < 1


@pytest.mark.parametrize("flags", [["--preset", "huge"], ["--only", "gan"], ["--batch", "1"], ["--seconds", "nan"]])
def test_a_bad_flag_is_named(flags, capsys):
    assert main(["bench", *flags]) == 1
    assert flags[0][2:] in capsys.readouterr().err


def test_flops_are_counted_forward_and_backward():
    x, weight = torch.ones(2, 3, 8, 8), torch.ones(5, 3, 3, 3, requires_grad=True)
    with FlopCounter() as counter:
        torch.conv2d(x, weight, padding=1).sum().backward()
    assert counter.flops == 2 * (2 * 2 * 5 * 64 * 27)


def test_the_checks_fail_on_a_device_that_miscalculates_or_does_not_learn(monkeypatch):
    monkeypatch.setattr(checks, "RECIPE", changed(QUICK, "psp.blend", 0.0))
    rows = benchmarks(QUICK)
    monkeypatch.setattr(checks, "benchmarks", lambda _: {name: rows[name] for name in ("stylegan2", "hae", "generate")})
    assert [verdict.passed for verdict in checks.agreement(Compute())] == [True, True]

    class Faulty(Compute):
        def place(self, *networks):
            for weight in (p for network in networks for p in network.parameters()):
                weight.data *= 1.2

    assert not next(checks.agreement(Faulty())).passed
    monkeypatch.setattr(Descent, "step", lambda *_: None)
    assert [verdict.passed for verdict in islice(checks.learning(Compute(), steps=2), 2)] == [False, False]
