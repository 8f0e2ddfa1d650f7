"""Inputs that users have reported, from ../shared/cases, and others of their kinds."""

import json
import runpy
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import hae
from hae.cli import main
from hae.data.audit import Audit
from hae.data.files import Directory
from hae.data.source_config import SourceConfig
from hae.data.sources import open_source
from hae.errors import HaeError, HaeWarning
from hae.recipes.presets import SMOKE
from pipeline.inputs.data import read_source
from tests.hae.data.test_layouts import classes, listed, npy, write

SIX = dict.fromkeys(("aster", "birch", "cedar", "daisy", "elder", "fern"), 20)


@pytest.fixture
def case(shared, tmp_path):
    def make(name):
        runpy.run_path(shared / "cases/make_cases.py")[name](tmp_path / name)
        return tmp_path / name

    return make


def counts(source, **settings):
    return Counter(classes(source, **settings).values())


def problems(source, **settings):
    with open_source(source, SourceConfig(**settings)) as listing:
        return " ".join(listing.notes + Audit.of(listing).file_problems())


@pytest.mark.parametrize(
    ("name", "aside"),
    [("one_hot_csv", 12), ("sample_submission", 0), ("label_studio_csv", 0), ("large_png_profile", 0)],
)
def test_six_classes_are_read_with_no_flag(case, name, aside):
    assert counts(folder := case(name)) == SIX
    assert len(listed(folder).set_aside) == aside and "skipped" not in problems(folder)


def test_an_unused_label_file_is_named_with_the_flag_that_uses_it(case):
    (note,) = listed(folder := case("shard_folders")).notes
    assert "metadata.csv" in note and "'dx'" in note and "--data.label_column" in note
    assert counts(folder, label_column="dx") == counts(folder, label_column="3", path_column="Image ID") == SIX
    with pytest.raises(HaeError, match=r"no column 'kind' for --data\.label_column: it has 'lesion_id'"):
        listed(folder, label_column="kind")


def test_merged_folders_are_named_with_the_flag_that_keeps_them_apart(case):
    (note,) = listed(folder := case("repeated_leaf_folders"), layout="parent_folder").notes
    assert "character01" in note and "--data.layout folder_path" in note
    assert list(counts(folder, layout="folder_path").values()) == [20] * 18


def test_channels_are_not_taken_for_images(case):
    with pytest.raises(HaeError, match=r"channels-first.*first_axis"):
        listed(folder := case("channels_first_array"))
    assert len(counts(folder, layout="first_axis")) == 120


def test_a_parquet_column_can_be_chosen(case):
    with pytest.raises(HaeError, match=r"--data\.label_column.*fine_label"):
        listed(folder := case("two_class_label_columns"))
    assert counts(folder, label_column="fine_label") == SIX


def test_numbers_as_ids_survive_a_missing_image(case):
    listing = listed(case("numeric_ids_one_missing"))
    assert len(listing.records) == 119 and "(77)" in listing.notes[0]


def test_a_placeholder_and_a_table_without_images_are_named(tmp_path):
    said = problems(write(tmp_path, ["a/1.png", "-1/2.png", "Unknown/3.png"]) and write(tmp_path, {"l.csv": "a,b"}))
    assert "taken as classes: -1, Unknown" in said and "no labels were taken from l.csv" in said


def test_a_generator_with_no_noise_is_imported_with_the_same_noise_each_time(case):
    folder = case("generator_without_noise")
    old, again, control = (
        hae.import_checkpoint(folder / name).geodesic.state_dict() for name in ("old.pt", "old.pt", "control.pt")
    )
    assert all(old[key].equal(again[key]) for key in control)
    assert {key.rpartition(".")[2] for key in control if not old[key].equal(control[key])} == {"noise"}


def test_float_images_are_scaled_and_only_their_key_changes(case):
    folder = case("float_tiff")
    values = np.asarray(Image.open(folder / "aster/0.tif"))
    assert np.array_equal(np.asarray(hae.read_image(folder / "aster/0.tif", 32))[..., 0], (255 * values).round())
    assert not problems(folder)
    assert read_source(str(folder), None, SMOKE.data, 0).digest != listed(folder).digest()


@pytest.mark.parametrize(
    ("kind", "black", "white"),
    [(np.float32, -1, 1), (np.float32, 0, 255), (np.int32, 0, 255), (np.int32, -900, 70_000), (np.uint16, 0, 65535)],
)
def test_a_ramp_spans_black_to_white_in_any_type(tmp_path, kind, black, white):
    Image.fromarray(np.linspace(black, white, 64).reshape(8, 8).astype(kind)).save(tmp_path / "a.tif")
    assert hae.read_image(tmp_path / "a.tif", 8).getextrema()[0] == (0, 255)


def test_little_of_the_range_is_a_warning_until_the_range_is_given(tmp_path):
    ramp = np.linspace(0, 4095, 64).reshape(8, 8).astype(np.uint16)
    write(tmp_path, {"array/a.npy": npy(np.tile(ramp, (4, 2, 1, 1)))})
    (tmp_path / "data/a").mkdir(parents=True)
    Image.fromarray(ramp).save(tmp_path / "data/a/1.png")
    assert "at most 6% of the range 0 to 65535" in problems(tmp_path / "data")
    with pytest.warns(HaeWarning, match="uses 6% of the range"):
        hae.read_image(tmp_path / "data/a/1.png", 8)
    for source in ("data", "array"):
        with open_source(tmp_path / source, SourceConfig(range=(0, 4095))) as listing:
            assert listing.image(next(iter(listing.records.values())).name, 8).getextrema()[0] == (0, 255)
    Image.fromarray(ramp.astype(np.float32) / 4095).save(tmp_path / "data/a/2.tif")
    assert "different ranges" in problems(tmp_path / "data")


def test_evaluate_squares_images_as_it_is_told_and_says_so(case, tmp_path, capsys):
    folder, flags = case("squashed_outputs"), ["--judge-size", "28", "--out", str(tmp_path / "out")]
    assert (
        main(["evaluate", *(str(folder / name) for name in ("real", "squashed")), "--data.fit", "squash", *flags]) == 0
    )
    (scores,) = json.loads((tmp_path / "out/scores.json").read_text())["scores"].values()
    assert scores["retention_dinov2"] == 1 and scores["fd_dinov2"] < 0.01
    assert "72 images are made square by squash" in capsys.readouterr().out


def test_a_csv_with_exact_paths_lists_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(Directory, "_walk", lambda *_: pytest.fail("the folder was walked"))
    write(tmp_path, {"i/1.png": "", "i/2.png": "", "l.csv": "Foto,Art\ni/1.png,a\ni/2.png,b"})
    assert counts(tmp_path / "l.csv") == {"a": 1, "b": 1}
