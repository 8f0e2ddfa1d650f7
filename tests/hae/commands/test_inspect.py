"""What is reported before training, by `hae inspect` and by the pipeline, and what then reaches the table."""

import io
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

import hae
from hae.cli import main
from hae.data.audit import Audit
from hae.data.dataset import Dataset
from hae.data.glyphs import CHARACTERS, render_glyph
from hae.data.images import to_pil
from hae.errors import HaeError
from hae.recipes.presets import SMOKE
from pipeline.inputs.data import read_source
from pipeline.inputs.upload import upload_data
from pipeline.store.artifacts import Store
from pipeline.store.backends import Folder
from tests.helpers import build_in_process, changed, restore_logs, write_classes

SPLIT = {f"train/{name}": 6 for name in "abcd"} | {"train/rare": 3, "test/y": 6, "test/z": 6}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAE_CACHE", str(tmp_path / "cache"))
    restore_logs()
    caplog.set_level(logging.INFO, "pipeline")


@pytest.fixture
def flawed(tmp_path):
    data = write_classes(tmp_path / "data", SPLIT)
    (data / "train/a/broken.jpg").write_text("<html>")
    (data / "train/a/clip.mov").write_text("")
    Image.new("RGB", (40, 40)).save(data / "train/b/dark.png")
    render_glyph(CHARACTERS[4], 0, 40).resize((160, 160), Image.Resampling.LANCZOS).save(data / "test/z/copy.jpg")
    return data


PROBLEMS = [
    "skipped: train/a/broken.jpg",
    "1 of 42 images could not be read",
    "1 .mov",
    "one flat colour, as a viewer shows them: b/dark.png",
    "1 of 7 classes are rare, with under 6 images, and are not scored: rare (3)",
    "in 1 case: z/copy.jpg (unseen) = rare/0.png (seen)",
]


def test_inspect_shows_the_layout_the_classes_and_the_problems(flawed, capsys):
    assert main(["inspect", "data", "--data.rare_below", "6", "--preset", "paper-small"]) == 0
    said = capsys.readouterr().out
    for text in [*PROBLEMS, "class folders", "3 seen, 2 validation, 2 unseen", "3  seen        rare  (rare)"]:
        assert text in said
    with Image.open("contact-sheet.png") as sheet:
        assert sheet.height > 3 * 64 and sheet.width > 3 * 6 * 64


def test_a_class_of_copies_of_one_image_is_named(tmp_path, capsys):
    data = write_classes(tmp_path / "data", {"copied": 1, "mixed": 2, "single": 1})
    for name in ("copied", "mixed"):
        shutil.copy(data / name / "0.png", data / name / "again.png")
    assert main(["inspect", "data"]) == 0
    assert "only copies of one image, too few to learn or score: copied\n" in capsys.readouterr().out


def test_inspect_replaces_no_file_writes_none_into_the_data_and_keeps_names_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_classes(tmp_path / "data", {"\x1b[2J[red]": 1, "b": 1}))
    (tmp_path / "contact-sheet.png").write_text("mine")
    assert main(["inspect", "."]) == 0
    said = capsys.readouterr().out
    assert "\\x1b[2J[red]" in said and "\x1b" not in said
    assert "Preset   photos" in said and "training would stop: 2 images are too few" in said
    assert (tmp_path / "contact-sheet(2).png").is_file()
    for out, message in (("..", "--overwrite"), ("b", "outside the data")):
        assert main(["inspect", ".", "--out", out]) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / "contact-sheet.png").read_text() == "mine"


def test_training_reports_the_same_problems_and_its_table_lacks_only_the_unreadable(flawed, tmp_path, caplog):
    data = Dataset(build_in_process(SMOKE, tmp_path / "store", "data", flawed).folder("data"))
    for text in PROBLEMS:
        assert text in caplog.text
    assert (len(data.ids), data.skipped, data.rare) == (41, ["a/broken.jpg"], ["rare"])
    assert data.scored("unseen") == ["y", "z"]


def test_too_many_unreadable_files_stop_the_run(flawed):
    for number in range(5):
        (flawed / f"train/c/{number}.gif").write_text("")
    with pytest.raises(HaeError, match=r"more than 5 of the 47 images .*skip_share.*a/broken.jpg"):
        read_source("data", None, SMOKE.data, 0)
    assert len(read_source("data", None, replace(SMOKE.data, skip_share=0.2), 0).roles) == 7


def test_test_images_reach_neither_the_table_nor_its_key_and_fit_does(tmp_path):
    data = write_classes(tmp_path / "data", {f"train/{name}": 6 for name in "abcdef"})
    render_glyph("A", 0, 60).resize((60, 20)).save(data / "train/a/0.png")
    plain = build_in_process(SMOKE, tmp_path / "plain", "data", data / "train")
    write_classes(data / "test", {"f": 7, "a": 7})
    split = build_in_process(SMOKE, tmp_path / "split", "data", data)
    assert (split.plan("data").key, split.artifacts["data"].digest) == (
        plain.plan("data").key,
        plain.artifacts["data"].digest,
    )

    padded = build_in_process(changed(SMOKE, "data.fit", "pad"), tmp_path / "padded", "data", data)
    assert padded.plan("data").key != split.plan("data").key
    table = Dataset(padded.folder("data"))
    assert (
        to_pil(table.pixels(table.rows["a"]))[0].tobytes()
        == hae.read_image(data / "train/a/0.png", 32, "pad").tobytes()
    )


def test_held_out_classes_keep_their_roles_and_unseen_may_not_contradict_them(tmp_path):
    folders = ("train/1", "train/2", "val/3", "val/4", "test/5", "test/6")
    write_classes(tmp_path / "data", dict.fromkeys(folders, 6))
    assert list(read_source("data", None, SMOKE.data, 0).roles.values()) == [
        role for role in ("seen", "validation", "unseen") for _ in range(2)
    ]
    Path("unseen.txt").write_text("001\n002")
    with pytest.raises(HaeError, match=r"--data\.split none"):
        read_source("data", "unseen.txt", SMOKE.data, 0)
    roles = read_source("data", "unseen.txt", replace(SMOKE.data, split="none"), 0).roles
    assert [name for name in roles if roles[name] == "unseen"] == ["1", "2"]


def test_the_audit_is_kept_until_a_file_changes(flawed, monkeypatch, caplog):
    monkeypatch.setattr("pipeline.inputs.data.AUDIT_KEPT_FROM", 1)
    first = read_source("data", None, SMOKE.data, 0)
    caplog.clear()
    with monkeypatch.context() as patch:
        patch.setattr(Audit, "of", lambda *_: pytest.fail("the images were decoded again"))
        assert read_source("data", None, SMOKE.data, 0) == first
    assert all(text in caplog.text for text in PROBLEMS)
    caplog.clear()
    shutil.copy(flawed / "train/a/0.png", flawed / "train/a/broken.jpg")
    read_source("data", None, SMOKE.data, 0)
    assert "skipped" not in caplog.text


def test_a_csv_in_s3_is_fetched_with_its_images(tmp_path, monkeypatch):
    data = write_classes(tmp_path / "bucket/set", dict.fromkeys("abcdef", 6))
    (data / "labels.csv").write_text("".join(f"{f.relative_to(data)},{f.parent.name}\n" for f in data.rglob("*.png")))
    monkeypatch.setattr(
        "pipeline.inputs.files.open_storage", lambda address: Folder(tmp_path / address[len("s3://") :])
    )
    fetched = read_source("s3://bucket/set/labels.csv", None, SMOKE.data, 0)
    assert fetched.path.is_relative_to(tmp_path / "cache")
    assert fetched.digest == read_source(str(data), None, SMOKE.data, 0).digest


def test_inspect_spells_out_a_name_that_the_output_cannot_encode(tmp_path, monkeypatch):
    write_classes(tmp_path / "data", {"rosé": 1, "b": 1})
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["inspect", "data"]) == 0
    assert b"ros\\xe9" in output.buffer.getvalue()


def test_an_upload_keeps_the_labels_and_the_split(tmp_path):
    data, store = write_classes(tmp_path / "data", SPLIT), Store(Folder(tmp_path / "store"))
    files = [file.relative_to(data) for file in sorted(data.rglob("*.png"))]
    (tmp_path / "sheets").mkdir()
    (tmp_path / "sheets/labels.csv").write_text("".join(f"../data/{file},{file.parent.name}\n" for file in files))
    (flat := tmp_path / "flat").mkdir()
    for number, file in enumerate(files):
        shutil.copy(data / file, flat / f"{number}.png")
    (flat / "labels.csv").write_text("".join(f"{n}.png,{f.parent.name},{f.parts[0]}\n" for n, f in enumerate(files)))
    for source in (data, flat, tmp_path / "sheets/labels.csv"):
        here, there = (read_source(str(each), None, SMOKE.data, 0) for each in (source, upload_data(store, source)))
        assert (there.digest, there.roles) == (here.digest, here.roles)
        assert [there.roles[name] for name in "yz"] == ["unseen"] * 2
