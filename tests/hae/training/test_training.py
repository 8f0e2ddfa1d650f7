from dataclasses import replace
from itertools import islice

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from hae import ball
from hae.errors import HaeError, NonFiniteError
from hae.methods.geodesic.networks.autoencoder import Autoencoder, AutoencoderConfig
from hae.methods.geodesic.training.autoencoder import HaeConfig, latent_weight
from hae.methods.geodesic.training.inverting import pixel_loss
from hae.methods.geodesic.training.principal import start_from_principal_components
from hae.recipes.presets import SMOKE
from hae.training.distributed import ProcessGroup
from hae.training.trainer import Trainer
from pipeline.cluster.failures import final_error
from pipeline.cluster.loopback import LOOPBACK_ENVIRONMENT
from pipeline.execution.recorder import Assignment
from pipeline.execution.training import train_stage
from pipeline.graph import STAGES
from pipeline.store.artifacts import Attempt
from pipeline.store.checkpoints import Checkpoint, list_checkpoints
from tests.helpers import changed

TRAINERS = ("stylegan2", "psp", "hae", "warp")


def begin(job, stage, group=None, checkpoint=None):
    training = STAGES[stage].train(job)
    if adversary := getattr(training.state.networks, "adversary", None):
        adversary.augment_p.fill_(0.5)
    if checkpoint:
        training.state.restore(checkpoint)
    return Trainer(training.loop, job.config.seed, job.compute, group)


def busy(stage):
    """The smoke preset with a schedule, and with every penalty due on both sides of step 3."""
    recipe = changed(SMOKE, "stylegan2.adversary.r1_every", 2)
    return recipe if stage == "stylegan2" else changed(changed(recipe, f"{stage}.decay", 0.9), f"{stage}.warmup", 2)


@pytest.mark.parametrize("stage", TRAINERS)
def test_resuming_is_exact(built, tmp_path, stage):
    job = built.job(stage, busy(stage))
    calm = begin(job, stage)
    for _ in range(3):
        next(calm)
    calm.state.save(tmp_path / "checkpoint", {"note": 1})
    later = list(calm)

    assert STAGES[stage].train(job).state.restore(tmp_path / "checkpoint") == {"note": 1}
    resumed = begin(job, stage, checkpoint=tmp_path / "checkpoint")
    assert list(resumed) == later
    assert len(later) == 3
    assert_close(resumed.state.tensors(), calm.state.tensors(), atol=0, rtol=0)


def resume_in_a_new_process(_rank, jobs, folder, threads):
    torch.set_num_threads(threads)
    for stage, job in jobs.items():
        resumed = begin(job, stage, checkpoint=folder / stage)
        list(resumed)
        resumed.state.save(folder / f"{stage}-ended")


def test_the_stages_that_use_the_ball_resume_exactly_in_a_cold_process(built, tmp_path):
    jobs, calm = {stage: built.job(stage, busy(stage)) for stage in ("warp", "hae")}, {}
    for stage, job in jobs.items():
        calm[stage] = begin(job, stage)
        list(islice(calm[stage], 3))
        calm[stage].state.save(tmp_path / stage)
        list(calm[stage])
    torch.multiprocessing.spawn(resume_in_a_new_process, (jobs, tmp_path, torch.get_num_threads()))
    for stage, training in calm.items():
        assert_close(
            load_file(tmp_path / f"{stage}-ended"), training.state.tensors(), atol=0, rtol=0, check_stride=False
        )


def first_step(job, stage, group):
    """Every gradient that an optimiser is given in one step, which includes the lazy penalties."""
    training, found = begin(job, stage, group), []
    for optimiser in training.state.optimisers.values():
        # Without the updates, rounding in one gradient cannot reach the next.
        optimiser.step = lambda o=optimiser: found.append(
            torch.cat([p.grad.flatten() for group in o.param_groups for p in group["params"]])
        )
    return next(training), found


def work_as_one_of_two(rank, jobs, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.set_num_threads(1)
    torch.save(
        {stage: first_step(job, stage, ProcessGroup(rank, 2)) for stage, job in jobs.items()}, folder / f"{rank}.pt"
    )
    dist.destroy_process_group()


def test_two_workers_give_the_gradients_of_one(built, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK_ENVIRONMENT["GLOO_SOCKET_IFNAME"])
    # Three micro-batches, so that the shares are unequal.
    jobs = {stage: built.job(stage, changed(SMOKE, f"{stage}.batch", 12)) for stage in TRAINERS}
    torch.multiprocessing.spawn(work_as_one_of_two, (jobs, tmp_path), 2)
    for stage, descents in zip(TRAINERS, (4, 3, 1, 2), strict=True):
        losses, gradients = first_step(jobs[stage], stage, ProcessGroup())
        assert len(gradients) == descents
        for rank in (0, 1):
            shared_losses, shared = torch.load(tmp_path / f"{rank}.pt")[stage]
            assert shared_losses == pytest.approx(losses, rel=1e-4, abs=1e-6)
            for ours, theirs in zip(gradients, shared, strict=True):
                assert (ours - theirs).norm() < 1e-3 * ours.norm()


@pytest.mark.parametrize("tune", [True, False])
def test_one_field_chooses_whether_psp_tunes_the_generator(built, tune):
    recipe = changed(changed(SMOKE, "psp.encoder.shortcut", False), "psp.tune_generator", tune)
    training = begin(built.job("psp", recipe), "psp")
    generator = training.state.networks.generator
    before = generator.convs[1].weight.clone()
    assert ("discriminator" in next(training)) == tune
    assert torch.equal(before, generator.convs[1].weight) != tune
    assert all(p.grad is None or not p.grad.any() for p in generator.parameters())


@pytest.mark.parametrize(("stage", "loss"), [("psp", "pixel"), ("hae", "classification")])
def test_training_lowers_its_loss(built, stage, loss):
    recipe = changed(changed(SMOKE, f"{stage}.steps", 40), f"{stage}.lr", 3e-3)
    values = [losses[loss] for losses in begin(built.job(stage, recipe), stage)]
    assert sum(values[-10:]) < 0.8 * sum(values[:10])


@pytest.mark.parametrize("stage", TRAINERS)
def test_bfloat16_gives_nearly_the_losses_of_float32(built, stage, monkeypatch):
    monkeypatch.setattr("hae.compute.has_bfloat16", lambda _: True)  # Where the processor lacks it, torch emulates it.
    exact = next(begin(built.job(stage), stage))
    rounded = next(begin(replace(built.job(stage), precision="bfloat16"), stage))
    assert rounded != exact
    assert rounded.get("classification") == exact.get("classification")
    for name in {"pixel", "perceptual", "generator", "discriminator"} & set(exact):
        assert rounded[name] == pytest.approx(exact[name], rel=0.1)


@pytest.mark.parametrize(
    ("error", "weight"),
    [(5, 1), (0.21, 1), (0.2, 3), (0.11, 3), (0.1, 6), (0.03, 12), (0.004, 96), (0.003, 150), (0, 150)],
)
def test_lambda2_follows_the_authors_table(error, weight):
    error = torch.tensor(float(error))
    assert latent_weight(HaeConfig(), error) == weight
    assert latent_weight(HaeConfig(adaptive_lambda2=False, lambda2=7), error) == 7
    assert latent_weight(HaeConfig(lambda2_band=1.2), error) == (2 * weight if error <= 0.2 else weight)


@pytest.mark.parametrize("geometry", ["hyperbolic", "euclidean"])
@pytest.mark.parametrize("hidden", [(), (8,), (11, 8)])
def test_the_principal_start_passes_low_rank_codes_through(geometry, hidden):
    torch.manual_seed(0)
    network = Autoencoder(AutoencoderConfig(*[(*hidden, 4)] * 3, geometry), 8, 6).requires_grad_(False)
    offsets = torch.nn.functional.normalize(torch.randn(50, 3) @ torch.randn(3, 48))
    w_plus = 5 + torch.cat([offsets, -offsets]).view(100, 8, 6)
    start_from_principal_components(network, w_plus)
    assert_close(network.decode(network.encode(w_plus)), w_plus, atol=1e-3, rtol=0)
    if geometry == "hyperbolic":
        assert ball.radius(network.encode(w_plus)).tolist() == pytest.approx([ball.BOUNDARY] * 100, abs=1e-3)


@pytest.mark.parametrize(("principal", "share"), [(True, 1), (False, 0)])
def test_the_share_of_codes_on_the_rim_is_logged(built, principal, share):
    losses = next(begin(built.job("hae", changed(SMOKE, "hae.principal_start", principal)), "hae"))
    assert losses["share_on_rim"] == pytest.approx(share, abs=0.3)


def test_raising_steps_continues_the_shorter_run(built):
    short, long = (changed(changed(SMOKE, "hae.lambda1", 0.5), "hae.steps", steps) for steps in (4, 7))
    alone = begin(built.job("hae", long), "hae")
    list(alone)
    built.build("hae", short)
    assert built.plan("hae", long).checkpoint(1).step == 4
    assert built.plan("hae", changed(long, "hae.steps", 3)).checkpoint(1) is None
    assert built.plan("hae", changed(long, "hae.decay", 0.5)).checkpoint(1) is None
    assert built.plan("hae", short, redo=True).checkpoint(2) is None
    weights = built.store.fetch(built.build("hae", long)) / "autoencoder.safetensors"
    assert_close(load_file(weights), alone.state.networks.autoencoder.state_dict(), atol=0, rtol=0)


def test_a_redo_goes_on_from_its_own_checkpoint_unless_the_code_has_changed(built, monkeypatch):
    recipe = changed(SMOKE, "hae.lambda1", 0.25)
    plan = built.plan("hae", recipe, redo=True)
    train_stage(Assignment(built.job("hae", recipe), Attempt.begin("hae", plan.key, 1), plan.facts()), ProcessGroup())
    assert plan.checkpoint(1).step == SMOKE.hae.steps
    monkeypatch.setattr("pipeline.execution.plan.code_version", lambda: "edited")
    assert plan.checkpoint(1) is None


def test_a_checkpoint_that_another_job_has_pruned_is_no_final_error(built):
    gone = Checkpoint(1, 3, "hae/pruned/1-x/checkpoints/00000003.safetensors")
    with pytest.raises(FileNotFoundError) as caught:
        train_stage(Assignment(built.job("hae"), Attempt.begin("hae", "pruned", 1), {}, gone), ProcessGroup())
    assert final_error(caught.value, "hae", trains=True) is None


def test_a_non_finite_loss_names_its_cure_and_keeps_the_last_finite_checkpoint(built):
    job, attempt = built.job("hae", changed(SMOKE, "hae.lr", 1e30)), Attempt.begin("hae", "diverging", 1)
    with pytest.raises(NonFiniteError, match=r"hae diverged by step 2 .* lower --hae.lr"):
        train_stage(Assignment(job, attempt, {}, checkpoint_seconds=0), ProcessGroup())
    assert [checkpoint.step for checkpoint in list_checkpoints(built.store, "hae/diverging/")] == [1]


def test_a_checkpoint_of_a_newer_format_is_refused(built, tmp_path):
    save_file({}, tmp_path / "newer", {"checkpoint": '{"format": 2}'})
    with pytest.raises(HaeError, match="format version 2"):
        begin(built.job("hae"), "hae").state.restore(tmp_path / "newer")


def test_the_pixel_loss_forgives_only_overshoot_that_saving_would_clamp_to_the_right_value():
    real = torch.tensor([1.0, -1.0, 1.0, -1.0, 0.5])
    drawn = torch.tensor([1.5, -1.5, 0.5, -0.5, 1.5])
    assert [float(pixel_loss(d, r)) for d, r in zip(drawn, real, strict=True)] == [0, 0, 0.25, 0.25, 1]
