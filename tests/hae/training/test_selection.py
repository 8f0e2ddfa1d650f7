"""The best state, early stopping, and accepting a stopped stage."""

import json
import re
import shlex
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from safetensors.torch import load_file
from torch.testing import assert_close

from hae import ball
from hae.configs import with_settings
from hae.data.dataset import Dataset
from hae.errors import HaeError
from hae.methods.geodesic.training.autoencoder import INNER_SHRINK
from hae.recipes.presets import GPU, PRESETS, SMOKE
from hae.training.distributed import ProcessGroup
from hae.training.inputs import validation_images
from hae.training.selection import Measure, Selection
from hae.training.state import State, read_group
from pipeline.cli.accepting import accepting_command
from pipeline.cli.options import parse_options
from pipeline.cluster.loopback import LOOPBACK_ENVIRONMENT
from pipeline.execution.inline import build_here
from pipeline.execution.keys import settings_of, stage_key
from pipeline.execution.remeasuring import MEASUREMENT, measuring_stage
from pipeline.graph import STAGES
from tests.helpers import changed


class Killed(Exception):
    pass


@pytest.fixture
def fork(built, tmp_path):
    return built.fork(tmp_path / "store")


def kill_after(built, stage, recipe, step):
    def after_step(training):
        if training.state.step == step:
            raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr("pipeline.store.background.CheckpointUploader.due", lambda _: True)
        build_here(built.plan(stage, recipe), built.job(stage, recipe), after_step=after_step)


def curve(built, artifact, name):
    rows = json.loads((built.store.fetch(artifact) / "curves.json").read_text())
    return {row["step"]: row[name] for row in rows if name in row}


def script_distances(monkeypatch, values):
    remaining = iter(values)
    monkeypatch.setattr("hae.methods.geodesic.stages.stylegan2.SampleDistance", lambda *_: lambda _: next(remaining))


def test_after_a_gan_gets_worse_late_psp_receives_the_earlier_one(fork, monkeypatch):
    monkeypatch.setattr("hae.methods.geodesic.training.convergence.IMAGES", 16)
    recipe = with_settings(SMOKE, {"stylegan2.steps": 12, "stylegan2.best_every": 2, "stylegan2.patience": 2})
    at_two = {}

    def go_blank_after_two_steps(training):
        nets = training.state.networks
        if training.state.step == 2:
            at_two.update({key: tensor.clone() for key, tensor in nets.average.state_dict().items()})
            for generator in (nets.generator, nets.average):
                generator.to_rgbs[-1].bias.detach().fill_(-20)

    plan = fork.plan("stylegan2", recipe)
    gan = build_here(plan, fork.job("stylegan2", recipe), after_step=go_blank_after_two_steps)
    distances = curve(fork, gan, "fd_resnet18")
    assert list(distances) == [2, 4, 6]
    assert min(distances[4], distances[6]) > 1.1 * distances[2]
    assert "ended at step 6" in gan.facts["notes"][0] and "hands on step 2 of 6" in gan.facts["notes"][1]

    fork.artifacts["stylegan2"] = gan
    frozen = with_settings(recipe, {"psp.encoder.shortcut": False, "psp.tune_generator": False})
    received = fork.training("psp", frozen).state.networks.generator.state_dict()
    assert_close(dict(received), at_two, atol=0, rtol=0)


def test_the_best_state_and_the_patience_survive_a_kill(built, fork, tmp_path, monkeypatch):
    recipe = with_settings(SMOKE, {"stylegan2.steps": 9, "stylegan2.best_every": 1, "stylegan2.patience": 3})
    script_distances(monkeypatch, [float("nan"), 1, 3, 2, 1])
    calm = built.fork(tmp_path / "calm").build("stylegan2", recipe)
    script_distances(monkeypatch, [float("nan"), 1, 3, 2, 1])
    kill_after(fork, "stylegan2", recipe, 3)
    resumed = fork.build("stylegan2", recipe)
    assert resumed.files == calm.files
    assert "hands on step 2 of 5" in resumed.facts["notes"][1]


@pytest.mark.parametrize(("last", "kept"), [(0.5, "its last step, 3"), (2, "step 2 of 3")])
def test_a_last_step_between_two_measurements_competes_but_not_in_a_longer_run(fork, monkeypatch, last, kept):
    script_distances(monkeypatch, [1, last, 0.8])
    recipe = with_settings(SMOKE, {"stylegan2.steps": 3, "stylegan2.best_every": 2})
    assert kept in fork.build("stylegan2", recipe).facts["notes"][0]
    assert "its last step, 4" in fork.build("stylegan2", changed(recipe, "stylegan2.steps", 4)).facts["notes"][0]


def select_as_one_of_two(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    config = replace(SMOKE.stylegan2, best_every=1, patience=2)
    values = iter([3.0, 1.0, 2.0, 2.0, 0.0] if rank == 0 else [])
    state = State(torch.nn.Linear(1, 1), {})
    selection = Selection(Measure(values.__next__, config), state, ProcessGroup(rank, 2), torch.device("cpu"))
    while not selection.out_of_patience:
        state.step += 1
        selection.after_step()
    (folder / str(rank)).write_text(f"{state.best.step} of {state.step}")
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_workers_end_at_the_same_step_though_only_one_measures(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK_ENVIRONMENT["GLOO_SOCKET_IFNAME"])
    torch.multiprocessing.spawn(select_as_one_of_two, (tmp_path,), 2)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["2 of 4"] * 2


@pytest.mark.parametrize(("stage", "file"), [("psp", "encoder"), ("hae", "autoencoder")])
def test_a_validation_loss_is_logged_and_changes_neither_key_nor_weights(built, fork, stage, file):
    recipe = changed(SMOKE, f"{stage}.validate_every", 2)
    assert settings_of(recipe, [stage]) == settings_of(SMOKE, [stage])
    assert fork.plan(stage, recipe).reusable() == built.artifacts[stage]
    measured = build_here(fork.plan(stage, recipe, redo=True), fork.job(stage, recipe))
    assert measured.files[f"{file}.safetensors"] == built.artifacts[stage].files[f"{file}.safetensors"]
    losses = curve(fork, measured, "validation_loss")
    assert list(losses) == [2, 4, 6] and len(set(losses.values())) == 3


def test_the_measurement_can_be_turned_on_for_a_stored_gan_which_trains_nothing(fork, monkeypatch):
    monkeypatch.setattr("hae.methods.geodesic.training.convergence.IMAGES", 16)
    options = parse_options(["all", "--preset", "smoke", "--stylegan2.frechet_every", "6"])
    plan = fork.plan("stylegan2", options.recipe)
    stored = plan.reusable()
    assert stored == fork.artifacts["stylegan2"]
    assert fork.plan("psp", options.recipe).reusable() == fork.artifacts["psp"]
    assert measuring_stage(fork.plan("stylegan2"), stored, replace(options, recipe=SMOKE)) is None

    stage = measuring_stage(plan, stored, options)
    job = fork.job("stylegan2", options.recipe)
    with monkeypatch.context() as patch:
        patch.setattr("hae.training.trainer.Trainer.step", lambda _: pytest.fail("it trained"))
        measured = build_here(replace(plan, stage=stage), job)
    afterwards = json.loads((fork.store.fetch(measured) / MEASUREMENT).read_text())
    during = build_here(replace(plan, redo=True), job)
    assert afterwards == {"fd_resnet18": pytest.approx(curve(fork, during, "fd_resnet18")[6], rel=1e-3)}
    assert measuring_stage(plan, during, options) is None


def test_only_validation_images_that_are_not_trained_on_are_measured(fork):
    data = Dataset(fork.folder("data"))
    rows = torch.cat([data.rows[name] for name, role in data.roles.items() if role == "validation"])
    assert torch.equal(validation_images(fork.job("psp")).rows, rows)

    recipe = with_settings(SMOKE, {"data.train_on_validation": True, "psp.best_every": 1})
    fork.artifacts["data"] = fork.build("data", recipe)
    training = fork.training("psp", recipe)
    assert training.measure is None and "hands on its last step" in training.notes[0]


def test_the_choice_is_in_the_key_and_only_gpu_makes_it():
    def key(recipe, resnet="a"):
        return stage_key(STAGES["stylegan2"], recipe, {"data": "", "resnet18": resnet})

    last = changed(GPU, "stylegan2.best_every", 0)
    assert key(GPU) == key(changed(GPU, "stylegan2.frechet_every", 7)) != key(last)
    assert key(last) == key(last, "b") and key(GPU) != key(GPU, "b")
    assert key(changed(GPU, "stylegan2.patience", 3)) == key(GPU) + "-patience3"
    for stage in ("stylegan2", "psp", "hae"):
        assert [name for name, preset in PRESETS.items() if getattr(preset, stage).best_every] == ["gpu"]
    with pytest.raises(HaeError, match="best_every, which is 0"):
        changed(last, "stylegan2.patience", 3)


def test_the_printed_command_accepts_a_stage_whose_schedules_depend_on_its_length(built, fork, tmp_path):
    arguments = ["all", "--preset", "smoke", "--hae.steps=40", "--hae.decay", "0.9", "--hae.inner_start", "true"]
    arguments += ["--redo", "hae", "--hae.stop_at=30", "--out", "my run"]
    recipe = parse_options(arguments).recipe
    kill_after(fork, "hae", recipe, 3)
    saved = read_group(fork.store.storage.root / fork.plan("hae", recipe).checkpoint(1).name, "networks")

    options = parse_options(shlex.split(accepting_command(arguments, "hae", 3, []))[3:])
    assert not options.redo and options.out.uri.endswith("my run")
    plan = fork.plan("hae", options.recipe)
    accepted = build_here(plan, fork.job("hae", options.recipe), after_step=lambda _: pytest.fail("it trained"))
    assert accepted.facts["notes"] == ["it was accepted at step 3 of 40"]

    # The inner start's growth is made up for, so that the codes lie where the decoder has learnt to read them.
    saved["autoencoder.to_code.weight"] *= INNER_SHRINK
    weights = load_file(fork.store.fetch(accepted) / "autoencoder.safetensors")
    assert_close(weights, {key: saved[f"autoencoder.{key}"] for key in weights}, atol=0, rtol=0)
    codes = load_file(fork.store.fetch(accepted) / "seen_codes.safetensors")["seen_codes"]
    assert ball.radius(codes).median() > ball.BOUNDARY - 0.5

    assert fork.plan("hae", changed(recipe, "hae.stop_at", None)).checkpoint(1).step == 3


@pytest.mark.parametrize(("decay", "steps"), [(0.0, 2), (0.5, 2), (0.5, 4)])
def test_steps_that_pass_over_a_checkpoint_name_it_and_the_flags_that_accept_it(fork, decay, steps):
    recipe = with_settings(SMOKE, {"hae.steps": 9, "hae.decay": decay, "hae.lambda1": 0.3})
    kill_after(fork, "hae", recipe, 4)
    assert fork.plan("hae", recipe).unused_work(4) is None
    shorter = changed(recipe, "hae.steps", steps)
    assert fork.plan("hae", changed(shorter, "hae.lambda1", 0.2)).unused_work(0) is None
    warning = fork.plan("hae", shorter).unused_work(0)
    assert "starts from step 0, as its checkpoint of step 4" in warning
    flags = {name: int(value) for name, value in re.findall(r"--(\S+) (\d+)", warning)}
    accepting = fork.plan("hae", with_settings(shorter, flags))
    assert accepting.checkpoint(1).step == accepting.stage.loop(accepting.recipe).last_step == 4
