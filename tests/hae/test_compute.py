"""What happens beside a GPU that torch cannot use. torch's answers are replaced: no test machine has one."""

import os

import pytest
import torch

from hae import compute
from hae.errors import HaeError, HaeWarning
from pipeline.run import main
from tests.helpers import restore_logs


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(starts, capability=(9, 0), cuda="13.0"):
        (tmp_path / "nvidia0").touch()
        monkeypatch.setattr(compute, "DEVICE_FILES", tmp_path)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return make


@pytest.mark.parametrize(
    ("state", "cause"),
    [((False,), "needs driver 580"), ((True, (7, 0)), "compute capability 7.0"), ((False, None, None), "without CUDA")],
)
def test_the_cause_is_named(machine, state, cause):
    machine(*state)
    with pytest.raises(HaeError, match=cause):
        compute.choose_device("cuda")
    with pytest.warns(HaeWarning, match=cause):
        assert compute.choose_device("auto").type == "cpu"


def test_a_gpu_that_works_or_is_hidden_on_purpose_is_no_fault(machine, monkeypatch):
    machine(True)
    assert compute.choose_device("auto").type == "cuda"
    machine(False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert compute.gpu_fault() is None


def test_a_long_run_does_not_fall_back_to_the_cpu(machine, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    machine(False)
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    assert main(["data", "--preset", "gpu", "--out", str(tmp_path / "run")]) == 1
    restore_logs()
    assert "needs driver 580" in (said := capsys.readouterr().err) and "pass --device cpu" in said
