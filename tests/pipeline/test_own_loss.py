import json
import runpy
import sys

import pytest
import torch
from ray import cloudpickle

import hae
from hae.configs import with_settings
from hae.errors import HaeError
from hae.recipes.presets import SMOKE
from pipeline.cli.options import parse_options
from tests.helpers import PROJECT, restore_logs, steps_of


def scaled_error(drawn, real, scale=1.0):
    return scale * (drawn - real).abs().mean()


def test_the_example_trains_an_autoencoder_of_its_own_on_the_shared_stages(built, tmp_path, monkeypatch):
    fork = built.fork(tmp_path)

    def build_without_ray(_arguments, options, *_):
        fork.recipe = cloudpickle.loads(cloudpickle.dumps(options.recipe))  # As it reaches a worker.
        fork.ensure("stylegan2", "psp", "latents", "hae")

    monkeypatch.setattr("pipeline.run._build", build_without_ray)
    monkeypatch.setattr(sys, "argv", ["own_loss.py", "hae", "--preset", "smoke", "--store", str(tmp_path)])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(PROJECT / "examples/own_loss.py"), run_name="__main__")
    restore_logs()

    assert [name for name in built.artifacts if fork.artifacts[name] != built.artifacts[name]] == ["hae"]
    assert fork.artifacts["hae"].facts["settings"]["hae.own_class_loss"].startswith("margin_loss(margin=2.0) ")
    assert fork.plan("hae", SMOKE).reusable() == built.artifacts["hae"]
    own, usual = (json.loads((run.folder("hae") / "curves.json").read_text())[0] for run in (fork, built))
    assert own["classification"] > usual["classification"] + 0.5
    assert own["pixel"] != pytest.approx(usual["pixel"], rel=0.05)
    assert hae.import_checkpoint(fork.folder("hae")).methods == ("geodesic",)


def test_psp_takes_an_own_pixel_loss_too(built):
    def first_pixel_loss(scale):
        recipe = with_settings(SMOKE, {"psp.own_pixel_loss": hae.own_loss(scaled_error, scale=scale)})
        return next(iter(steps_of(built.training("psp", recipe))))["pixel"]

    assert float(first_pixel_loss(3.0)) == pytest.approx(3 * float(first_pixel_loss(1.0)), rel=0.02)


def test_the_compiler_traces_an_own_loss_whole():
    config = with_settings(SMOKE.hae, {"own_pixel_loss": hae.own_loss(scaled_error, scale=3.0)})
    compiled = torch.compile(config.pixel_loss, backend="eager", fullgraph=True)
    assert compiled(torch.ones(2), torch.zeros(2)) == 3


def test_a_losss_name_follows_its_parameters_and_its_files_text(tmp_path):
    def name(power, scale):
        file = tmp_path / "loss.py"
        file.write_text(f"POWER = {power}\ndef loss(drawn, real, scale): return scale * (drawn - real) ** POWER")
        return hae.own_loss(runpy.run_path(str(file))["loss"], scale=scale)

    assert name(2, 1) == name(2, 1)
    assert len({name(2, 1), name(4, 1), name(2, 3)}) == 3


def test_a_function_with_values_that_no_key_could_cover_is_refused():
    def closure(drawn, real):
        return scaled_error(drawn, real, len(functions))

    functions = [closure, lambda drawn, real: drawn - real, torch.nn.L1Loss()]
    for function in functions:
        with pytest.raises(HaeError, match="plain function at the top level"):
            hae.own_loss(function)


@pytest.mark.parametrize("setting", ["psp.own_pixel_loss", "hae.own_class_loss"])
def test_no_flag_or_file_can_name_a_loss(tmp_path, setting):
    (tmp_path / "loss.yaml").write_text(f"{setting}: torch.nn.functional.l1_loss")
    for flags in (["--config", str(tmp_path / "loss.yaml")], [f"--{setting}", hae.own_loss(scaled_error)[:]]):
        with pytest.raises(HaeError, match=f"{setting} can be set only by a program"):
            parse_options(["all", "--preset", "smoke", *flags])
