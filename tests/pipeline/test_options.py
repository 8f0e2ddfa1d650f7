import os

import pytest

from hae.compute import Compute
from hae.data.sizes import as_size
from hae.errors import HaeError
from hae.methods.geodesic.training import stylegan2
from hae.recipes.presets import PRESETS
from pipeline.cli.options import parse_options
from pipeline.run import main
from sweeps.results.findings import recipe_yaml
from sweeps.run import main as sweep
from tests.helpers import PIPELINE, changed, restore_logs, run, write_classes


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    yield
    restore_logs()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_passes_through_the_parser_unchanged(preset, tmp_path):
    options = parse_options(["all", "--preset", preset])
    assert options.recipe == PRESETS[preset]
    assert (options.name, options.store.root) == ("hae", tmp_path.resolve() / "runs" / preset / "store")


@pytest.mark.parametrize("preset", ["smoke", "demo", "cpu"])
def test_a_small_preset_takes_a_larger_resolution_alone(preset):
    recipe = parse_options(["all", "--preset", preset, "--data.resolution", "256"]).recipe
    networks = stylegan2.start(recipe.stylegan2, 256, 0, Compute()).networks
    drawn = networks.generator(stylegan2.mixed_styles(networks.generator, 1, 0))
    assert drawn.shape == (1, 3, 256, 256) and networks.adversary(drawn).shape == (1,)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_yaml_which_overrides_the_preset(tmp_path, encoding):
    (tmp_path / "c.yaml").write_text("hae:\r\n  lr: 1e-3\r\n  lambda3: 5\r\npsp:\r\n  encoder: {head: 7}\r\n", encoding)
    options = parse_options(
        ["all", "--preset=demo", "--config=c.yaml", "--hae.lambda3", "1", "--data=my photos.ZIP", "--data.mirror=false"]
    )
    expected = PRESETS["demo"]
    for name, value in {"hae.lr": 1e-3, "hae.lambda3": 1.0, "psp.encoder.head": 7, "data.mirror": False}.items():
        expected = changed(expected, name, value)
    assert repr(options.recipe) == repr(expected)
    assert options.name == "hae-my-photos"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hae:\n\xa0\xa0lr: 0.1", "has a no-break space"),
        ("seed:\xa03\nhae:\n  lr: 0.1", "line 2.*has a no-break space"),
        ("data:\n  fit: pad\xa0", "data.fit"),
        ("a: &a [1]\nb: [" + "*a, " * 11 + "]", "11 aliases, and the limit is 10"),
        ("hae.lr: 0.1\nhae: {lr: 0.2}", "hae.lr is given twice"),
    ],
)
def test_a_fault_that_is_hard_to_see_in_yaml_is_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text, "utf-8")
    with pytest.raises(HaeError, match=message):
        parse_options(["all", "--config", "c.yaml"])


def test_yaml_may_have_dotted_names_and_no_break_spaces_in_comments_and_paths(tmp_path):
    (tmp_path / "c.yaml").write_text("hae.lr: 0.1 #\xa0a\nhae: {steps: 7}\nweights: {dinov2: a\xa0b.pth}", "utf-8")
    options = parse_options(["all", "--config", "c.yaml"])
    assert (options.recipe.hae.lr, options.recipe.hae.steps, options.weights.dinov2) == (0.1, 7, "a\xa0b.pth")


@pytest.mark.parametrize(
    ("flags", "methods", "default"),
    [
        ("--preset demo --generate.radius 5.5", ("warp", "geodesic"), "warp"),
        ("--preset demo --generate.method geodesic", ("warp", "geodesic"), "geodesic"),
        ("--preset demo --methods [geodesic]", ("geodesic",), "geodesic"),
        ("--preset gpu", ("geodesic",), "geodesic"),
        ("--preset gpu --generate.method warp", ("geodesic", "warp"), "warp"),
    ],
)
def test_only_naming_a_method_changes_what_is_trained(flags, methods, default):
    recipe = parse_options(["all", *flags.split()]).recipe
    assert (recipe.methods, recipe.generate.method) == (methods, default)


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("--preset demo", "original"),
        ("--preset gpu --methods [warp]", "original"),
        ("--preset cpu --methods [geodesic]", "resolution"),
        ("--preset gpu --methods [warp] --generate.size 64", 64),
    ],
)
def test_pixel_edits_come_at_the_photos_size(flags, size):
    assert as_size(parse_options(["all", *flags.split()]).recipe.generate.size) == size


def test_a_trained_autoencoder_is_not_started_inside_the_boundary_again(model_folder):
    assert PRESETS["cpu"].hae.inner_start
    assert not parse_options(["all", "--preset", "cpu", "--init", str(model_folder)]).recipe.hae.inner_start


def test_an_option_that_no_method_reads_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("generate: {keep: 0.8}")
    for flags in (["--generate.keep", "0.8"], ["--config", "c.yaml"]):
        with pytest.raises(HaeError, match=r"generate.keep is read by none of the methods \[geodesic\]"):
            parse_options(["all", "--preset", "paper", *flags])


def test_own_data_needs_a_preset_or_a_studys_whole_recipe(tmp_path):
    with pytest.raises(HaeError, match="--data needs a --preset"):
        parse_options(["all", "--data", "photos"])
    (tmp_path / "best.yaml").write_bytes(recipe_yaml(PRESETS["photos"]))
    assert parse_options(["all", "--data", "photos", "--config", "best.yaml"]).recipe == PRESETS["photos"]


def test_the_environment_gives_the_default_places(monkeypatch):
    monkeypatch.setenv("HAE_OUT", "s3://bucket/out/")
    assert parse_options(["all"]).store.uri == "s3://bucket/out/store"
    monkeypatch.setenv("HAE_STORE", "s3://other")
    assert parse_options(["all"]).store.uri == "s3://other"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("everything", "invalid choice: 'everything'"),
        ("all --data absent", "no such folder or file"),
        ("all --data empty", "no images in"),
        ("all --data few", "too few classes"),
        ("all --data names.txt", "nor a readable zip"),
        ("all --unseen absent", "no such file"),
        ("all --unseen names.txt", "'tulip' is not in the data"),
        ("all --unseen utf16.txt", "not UTF-8"),
        ("all --hae.lambda 1", "hae.lambda is not a known option"),
        ("all --hae.lambda3 -1", "hae.lambda3 must be at least 0"),
        ("all --hae.lambda3 .nan", "hae.lambda3"),
        ("all --psp.steps many", "psp.steps"),
        ("all --psp.batch 7", "psp.batch (7) must be a multiple"),
        ("all --generate.radius 7", "generate.radius must be above 0 and at most 6.2126"),
        ("all --data.resolution 48", "data.resolution must be a power of two"),
        ("all --config twice.yaml", "hae is given twice"),
        ("all --config blank.yaml", "hae.network.geometry needs a value"),
        ("all --config code.yaml", "cannot read code.yaml"),
        ("all --name a/b", "--name may hold only"),
        ("all --store gs://bucket", "neither a local path nor an s3://"),
        ("all --store newer", "format version 2"),
        ("all --cluster.workers 99", "99 workers cannot share"),
        ("all --out working_dir_files/job", "temporary folder"),
        ("all --out names.txt/out", "Not a directory"),
        ("data --redo hae", "--redo hae is not needed"),
        ("all --weights.dinov2 names.txt", "not a whole file of plain weights"),
    ],
)
def test_bad_input_gets_one_line_before_ray_starts(tmp_path, capsys, arguments, message):
    write_classes(tmp_path / "few", dict.fromkeys("abcde", 6))
    (tmp_path / "empty").mkdir()
    (tmp_path / "newer").mkdir()
    (tmp_path / "newer/store.json").write_text('{"format": 2}')
    (tmp_path / "names.txt").write_text("tulip")
    (tmp_path / "utf16.txt").write_text("tulip", "utf-16")
    (tmp_path / "twice.yaml").write_text("hae: {lr: 1}\nhae: {steps: 1}")
    (tmp_path / "blank.yaml").write_text("hae:\n  network:\n    geometry:\n")
    (tmp_path / "code.yaml").write_text("seed: !!python/object/apply:os.getpid []")
    assert main([*arguments.split(), "--preset", "smoke"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ("everything", "", "invalid choice: 'everything'"),
        ("sampling", "sampling: {radius: [6]}", "sampling.radius is not a known option"),
        ("sampling", "sampling: {radii: [6, 7]}", "sampling.radii must be above 0 and at most 6.2126"),
        ("sampling", "sampling: {radii: []}", "sampling.radii needs at least one value"),
        ("sampling", "sampling: {steps: [8, 8.0]}", "sampling.steps names a value twice"),
        ("sampling", "sampling: {retention: 90}", "sampling.retention must be between 0 and 1"),
        ("losses", "losses: {lr: [1e-3, 1e-4]}", "losses.lr must be [least, most]"),
        ("losses", "losses: {class_weight: [0, 1]}", "losses.class_weight must be [least, most]"),
        ("losses", "losses: {lambda4: [1, 2]}", "losses.lambda4 is not a known option"),
        ("losses", "losses: {warp.steps: [1, 2]}", "cannot be searched"),
        ("losses --losses.warp.lr [-1,1]", "", "warp.lr must be"),
        ("losses --losses.warp.lr 1", "", "needs a list in [brackets]"),
        ("losses --methods [warp,analogy] --method analogy", "", "pass --method warp"),
        ("sampling", "sampling: {keeps: [90]}", "sampling.keeps must be between 0 and 1"),
        ("sampling", "sampling: {values: {generate.radius: [5]}}", "warp takes generate.keep"),
        ("sampling", "sampling: {values: {generate.keep: [2]}}", "generate.keep must be between"),
        ("augmentation --method geodesic", "augmentation.values: {generate: {radius: [5], step: [8]}}", "one option"),
        ("sampling", "generate: {strength: 1}", "while generate.strength takes its place"),
        ("sampling", "data: {train_on_validation: true}", "sampling scores the validation classes"),
        ("losses", "data: {train_on_validation: true}", "losses scores the validation classes"),
        ("ablation", "{ablation.parts: [disguise], warp.disguise: 0}", "nothing to turn off"),
        ("ablation", "ablation: {parts: [nose]}", "warp.nose is no weight"),
        ("benchmark --method warp --redo hae", "", "--redo hae is not needed"),
        ("grid", "", "needs settings to vary"),
        ("grid", "grid.values: {hae.lambda4: [1]}", "hae.lambda4 is not a known option"),
        ("grid", "grid.values: {hae.lambda3: [1, -1]}", "hae.lambda3 must be at least 0"),
        ("grid", "grid.values: {hae.steps: [many]}", "hae.steps"),
        ("grid", "grid.values: {hae.lambda3: 1}", "needs a list"),
        ("grid", "grid.values: {hae.lambda3: [1, 1]}", "twice"),
        ("grid", "grid.values: {classify.steps: [1, 2]}", "changes no score"),
        ("grid", "grid.values: {data.train_on_validation: [false, true]}", "grid scores the validation classes"),
        ("grid", "grid: {seeds: 100, values: {hae.steps: [1, 2, 3]}}", "300 trials"),
        (
            "grid",
            "grid: {seeds: 100, values: {generate.outputs: [2, 3]}}",
            "400 trials, one for each combination, seed and method",
        ),
        ("losses", "losses: {lr: [1, 2, 3]}", "losses.lr"),
        ("sampling losses", "losses: {rungs: 4}", "warp.steps (6) is too few"),
        ("ablation", "ablation: {variants: [spherical]}", "ablation.variants"),
        ("ablation --method geodesic", "ablation: {curvatures: [-1]}", "curvature must be between"),
        (
            "ablation --method geodesic",
            "ablation: {ball_sizes: [512]}",
            "ablation.ball_sizes: hae.principal_start needs",
        ),
        ("sampling benchmark", "benchmark: {sets: [{data: absent}]}", "no such folder or file"),
        ("benchmark", "benchmark: {sets: [{path: absent}]}", "benchmark.sets"),
        ("benchmark", "benchmark: {sets: [this.s]}", "Got value: this.s"),
        ("sampling", "sampling: {radii: 5.5}", "Expected a list in [brackets]"),
        ("ablation --apply", "", "--apply needs exactly one"),
        ("ablation --redo report", "", "--redo report is not needed"),
        ("sampling", "trials: {gpus: 2}", "trials.gpus must be between"),
    ],
)
def test_a_bad_sweep_gets_one_line_before_anything_runs(tmp_path, capsys, arguments, settings, message):
    (tmp_path / "sweep.yaml").write_text(settings)
    assert sweep([*arguments.split(), "--preset", "smoke", "--config", "sweep.yaml"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()


def test_weights_that_cannot_be_downloaded_get_a_line_each(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    result = run([*PIPELINE, "upload", "--out", tmp_path], env=offline)
    assert result.returncode == 1
    assert "- cannot download the dinov2 weights from https://" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("error: the 2 files above are missing")
    assert "Traceback" not in result.stdout
