"""Models and runs that start from a checkpoint."""

import json
import shutil
from dataclasses import asdict, replace

import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

import hae
from hae import cli
from hae.data.dataset import Dataset
from hae.data.glyphs import render_glyph
from hae.data.images import quantise, to_pil, to_pixels
from hae.errors import HaeError
from hae.methods.geodesic.training.autoencoder import partner_items
from hae.recipes.presets import SMOKE
from pipeline.cli.options import parse_options
from pipeline.cli.startup import check_request
from pipeline.cli.status import stage_states
from pipeline.execution.keys import stage_key
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.upload import upload_origin
from tests import public_files
from tests.helpers import build_in_process, changed, steps_of, write_classes
from tests.public_files import psp_file, rosinality_file

IMAGES = [render_glyph(character, 0, 40) for character in "AB"]


@pytest.fixture(scope="module")
def nets():
    return public_files.networks()


@pytest.fixture(scope="module")
def files(nets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    for name, content in {"gan": rosinality_file(nets), "psp": psp_file(nets), "hae": psp_file(nets, True)}.items():
        torch.save(content, folder / f"{name}.pt")
    return {file.stem: file for file in folder.iterdir()}


def options_of(*arguments, command="all"):
    return parse_options([command, "--preset", "smoke", *map(str, arguments)])


def started(folder, target, flag, file, *arguments):
    return build_in_process(options_of(flag, file, *arguments).recipe, folder, target, origin=file)


def assert_same(found, expected):
    assert_close(dict(found), dict(expected), atol=0, rtol=0, check_stride=False)


def test_an_imported_model_draws_at_the_generators_size_and_returns_images_of_its_own(nets, files):
    model = hae.import_checkpoint(files["hae"], "cpu")
    w_plus = model.decode(model.embed(IMAGES))
    assert (model.resolution, model.fit) == (32, "squash")
    assert_close(model.synthesize(w_plus), nets.generator.draw(w_plus), atol=1e-4, rtol=1e-4)
    assert_close(to_pixels(model.reconstruct(IMAGES)).int(), quantise(nets.generator(w_plus)).int(), atol=1, rtol=0)


@pytest.mark.parametrize(
    ("kind", "method", "message"),
    [
        ("gan", "invert", "without an encoder"),
        ("psp", "embed", "without an autoencoder"),
        ("psp", "generate", "without an autoencoder"),
        ("hae", "generate", "no codes of seen classes"),
    ],
)
def test_a_method_that_needs_what_the_file_lacks_says_so(files, kind, method, message):
    with pytest.raises(HaeError, match=message):
        getattr(hae.import_checkpoint(files[kind], "cpu"), method)(IMAGES)


@pytest.mark.parametrize("kind", ["gan", "psp", "hae"])
def test_the_command_writes_the_model_and_overwrites_nothing(files, tmp_path, capsys, kind):
    command, w_plus = ["import", str(files[kind]), "--out", str(tmp_path / "a/model")], torch.ones(1, 10, 8)
    assert cli.main(command) == 0
    assert json.loads((tmp_path / "a/model/config.json").read_text())["format"] == 3
    models = hae.load(tmp_path / "a/model", "cpu"), hae.import_checkpoint(files[kind], "cpu")
    assert torch.equal(*(model.synthesize(w_plus) for model in models))
    assert cli.main(command) == 1
    assert "exists: choose another --out" in capsys.readouterr().err


def test_the_command_takes_seen_codes_from_the_classes_that_the_data_does_not_hold_out(files, tmp_path, capsys):
    write_classes(tmp_path / "data/train", {"a": 2, "b": 3})
    write_classes(tmp_path / "data/test", {"c": 4})
    flags = ["--data", str(tmp_path / "data"), "--out", str(tmp_path / "model")]
    assert cli.main(["import", str(files["psp"]), *flags]) == 1
    assert "has no autoencoder" in capsys.readouterr().err
    assert cli.main(["import", str(files["hae"]), *flags]) == 0
    model, codes = hae.load(tmp_path / "model", "cpu"), load_file(tmp_path / "model/model.safetensors")["seen_codes"]
    assert_close(codes, model.embed(sorted(tmp_path.glob("data/train/*/*"))), atol=1e-4, rtol=1e-4)
    assert [image.size for image in model.generate(IMAGES[:1], 2)[0]] == [(32, 32)] * 2


def test_a_whole_hae_is_kept_as_it_is_with_seen_codes_from_the_data(built, files, tmp_path):
    scores = {name: built.artifacts[name] for name in ("metrics", "classify")}  # Slow, and blind to a model's origin.
    built.fork(tmp_path)
    built = started(tmp_path, "generate", "--from", files["hae"])
    built.artifacts |= scores
    built.artifacts["report"] = built.build("report")
    weights = load_file(built.folder("report") / "model/model.safetensors")
    codes, imported = weights.pop("seen_codes"), hae.methods.geodesic.importing.read_checkpoint(files["hae"])
    weights = {key: tensor for key, tensor in weights.items() if not key.startswith("data.")}
    assert_same(weights, imported.weights)
    data = Dataset(built.folder("data")).training()
    seen = to_pil(data.pixels(partner_items(len(data), 0)))
    assert_close(codes, hae.import_checkpoint(files["hae"], "cpu").embed(seen), atol=1e-4, rtol=1e-4)
    assert "Networks were taken from a file" in (built.folder("report") / "report.html").read_text()

    lines = [line[:2] for line in stage_states(options_of("--from", files["hae"]), built.store, built.source)]
    assert lines[:3] == [(name, "skipped") for name in ("stylegan2", "psp", "latents")]
    assert lines[3:6] == [(name, "done") for name in ("data", "hae", "generate")]
    with pytest.raises(HaeError, match="cannot be varied"):
        changed(built.recipe, "hae.lambda3", 0.0)


@pytest.mark.parametrize(("kind", "trained"), [("gan", ["psp", "latents", "hae"]), ("psp", ["latents", "hae"])])
def test_only_the_networks_that_the_file_lacks_are_trained(nets, files, tmp_path, kind, trained):
    built = started(tmp_path, "hae", "--from", files[kind], "--psp.steps", 1, "--hae.steps", 1)
    assert [stage.name for stage in stages_for("hae", built.recipe)] == ["data", *trained]
    assert_same(load_file(built.folder("psp") / "generator.safetensors"), nets.generator.state_dict())
    assert len(json.loads((built.folder("hae") / "curves.json").read_text())) == 1


def test_a_tuned_generator_meets_the_files_discriminator(nets, files, tmp_path):
    built = started(tmp_path, "data", "--from", files["gan"], "--psp.tune_generator", "true")
    training = STAGES["psp"].train(built.job("psp"))
    assert_same(training.state.networks.adversary.discriminator.state_dict(), nets.discriminator.state_dict())
    assert "discriminator" in next(steps_of(training))


def test_init_starts_the_gan_from_both_networks(nets, files, tmp_path):
    built = started(tmp_path, "data", "--init", files["gan"])
    training = STAGES["stylegan2"].train(built.job("stylegan2"))
    gan = training.state.networks
    for found, expected in ((gan.generator, nets.generator), (gan.average, nets.generator)):
        assert_same(found.state_dict(), expected.state_dict())
    assert_same(gan.adversary.discriminator.state_dict(), nets.discriminator.state_dict())
    next(steps_of(training))
    assert not torch.equal(gan.generator.constant, nets.generator.constant)


def test_init_starts_each_loop_from_a_model_folders_weights(model_folder, tmp_path):
    built = started(tmp_path, "latents", "--init", model_folder, "--stylegan2.steps", 1, "--psp.steps", 1)
    weights = load_file(model_folder / "model.safetensors")
    for stage, parts in (("psp", ["encoder", "generator"]), ("hae", ["autoencoder"])):
        begun = STAGES[stage].train(built.job(stage)).state.networks
        for part in parts:
            expected = {key: t for key, t in weights.items() if key.startswith(f"{part}.")}
            assert_same(getattr(begun, part).state_dict(prefix=f"{part}."), expected)

    address = upload_origin(built.store, built.recipe.origin, str(model_folder))
    assert options_of("--init", address).recipe.origin == built.recipe.origin


def test_keys_follow_the_files_bytes_and_not_its_path_and_leave_the_warp_method_alone(files, tmp_path):
    recipe = options_of("--init", files["gan"]).recipe
    assert options_of("--init", shutil.copy(files["gan"], tmp_path / "copy")).recipe == recipe
    assert STAGES["stylegan2"].under(recipe).needs == ("data", "origin")
    for name in ("data", "warp", "calibrate"):
        assert STAGES[name].under(recipe) == STAGES[name]
        assert stage_key(STAGES[name], recipe, {}) == stage_key(STAGES[name], SMOKE, {})


def test_a_studys_settings_need_the_weights_that_they_were_chosen_with(files, tmp_path):
    recipe = options_of("--from", files["hae"], "--generate.step", 7).recipe
    (best := tmp_path / "best.yaml").write_text(yaml.safe_dump(asdict(recipe)))
    assert options_of("--from", files["hae"], "--config", best).recipe == recipe
    for others in ([], ["--init", files["hae"]], ["--from", files["psp"]]):
        with pytest.raises(HaeError, match="were chosen with --from"):
            options_of(*others, "--config", best)
    best.write_text(yaml.safe_dump(asdict(replace(SMOKE, seed=3))))
    assert options_of("--config", best).recipe.seed == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--from {psp} --data.resolution 64", "reads images of 32 px, not 64"),
        ("--init {psp} --psp.encoder.head 9", "psp.encoder.head is 7 in the weights of --init"),
        ("--from {gan} --stylegan2.generator.size 32", "size is 64 in the weights"),
        ("--from {gan} --init {gan}", "not allowed with"),
        ("--from {psp} --redo psp", "--from skips psp"),
        ("--from {gan}.absent", "cannot be opened"),
        ("--init {gan.parent}", "is not a model folder"),
        ("--origin.tuned true", "not a known option"),
    ],
)
def test_a_start_that_cannot_work_is_refused(files, arguments, message):
    with pytest.raises(HaeError, match=message):
        check_request(options_of(*(word.format(**files) for word in arguments.split())), [])
