"""What `hae augment` reads, where it writes, and what it leaves alone."""

import shutil
from collections import Counter

import pytest
from PIL import Image

from hae.augmentation import generation, staging
from hae.errors import HaeError
from tests.hae.commands.test_augment import contents, manifest
from tests.hae.pictures import blobs, write_files

TWO_CLASSES = ["a/0.png", "a/1.png", "b/0.png"]


def kinds(out):
    return Counter((row["label"], row["kind"]) for row in manifest(out))


@pytest.mark.parametrize(
    "names",
    [
        ["train/a/0.png", "train/b/0.png", "val/a/1.png"],
        ["Training/a/0.png", "Training/b/0.png", "Validation/a/1.png", "Testing/2.png"],
        ["a/train/0.png", "b/train/0.png", "a/test/1.png"],
        ["rose/0.png", "Rose/0.png"],
    ],
)
def test_the_copy_has_the_data_sets_own_folders(fill, tmp_path, names):
    write_files(tmp_path / "data/wrapper", names)
    assert fill() == 0
    real = {row["file"] for row in manifest(tmp_path / "out") if row["kind"] == "real"}
    assert {file.replace("(2)", "") for file in real} == set(names)


def test_images_with_no_labels_are_filled_alone_and_only_copied_beside_classes(fill, tmp_path):
    write_files(tmp_path / "data", ["IMG_1.jpg", "IMG_2.jpg", "IMG_3.jpg"])
    assert fill("--count", 5) == 0
    assert kinds(tmp_path / "out") == {("", "real"): 3, ("", "generated"): 2}
    write_files(tmp_path / "data", ["a/0.png", "b/0.png", "unlabelled/0.png", "unlabelled/1.png"])
    assert fill(out=tmp_path / "mixed") == 0
    filled = {(label, kind): 1 for label in "ab" for kind in ("real", "generated")}
    assert kinds(tmp_path / "mixed") == filled | {("", "real"): 5}


@pytest.mark.parametrize("inner", ["", "train"])
def test_an_earlier_runs_outputs_are_not_taken_for_real_images(fill, tmp_path, inner):
    write_files(tmp_path / "data", ["train/-a/0.png", "train/b/0.png", "test/b/1.png"])
    assert fill("--count", 3) == 0
    assert fill("--count", 4, data=tmp_path / "out" / inner, out=tmp_path / "again") == 0
    assert sum(count for (_, kind), count in kinds(tmp_path / "again").items() if kind == "generated") == 6


@pytest.mark.parametrize("label", ["-1", "-1.0", "?", "unknown", "0"])
def test_a_test_file_of_placeholder_labels_is_no_class(fill, tmp_path, label):
    write_files(tmp_path / "data", [f"images/{number}.png" for number in range(7)])
    tests = "".join(f"{number}.png,{label}\n" for number in range(2, 7))
    write_files(tmp_path / "data", {"train.csv": "0.png,a\n1.png,b", "test.csv": tests})
    assert fill() == 0
    filled = {(name, kind): 1 for name in "ab" for kind in ("real", "generated")}
    assert kinds(tmp_path / "out") == filled | {("", "real"): 5}


def test_names_that_differ_only_in_unicode_form_are_two_images(fill, tmp_path):
    data = write_files(tmp_path / "data", ["a/ros\u00e9.png", "a/rose\u0301.png", "b/0.png"])
    if len(contents(data)) < 3:
        pytest.skip("this disk takes both names for one")
    assert fill() == 0
    assert set(contents(data).values()) <= set(contents(tmp_path / "out").values())


def test_the_manifests_paths_exist_and_are_no_formulas(fill, tmp_path):
    data = write_files(tmp_path / "data", ["+ve/0.png", "-ve/0.png", "=x/@1.png"])
    assert fill() == 0
    for row in manifest(tmp_path / "out"):
        assert (tmp_path / "out" / row["file"]).is_file() and (data / row["source"]).is_file()
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in row.values())


@pytest.mark.parametrize("mine", [".unfinished-drafts/a.png", ".unfinished/a.png", ".unfinished/data/a/0.png"])
def test_the_users_own_hidden_folders_in_out_are_left_alone(fill, tmp_path, capsys, mine):
    write_files(tmp_path / "data", TWO_CLASSES)
    before = contents(write_files(tmp_path / "out", [mine]))
    assert fill() == 1
    assert "is not empty" in capsys.readouterr().err and contents(tmp_path / "out") == before


def test_a_data_set_inside_an_unfinished_run_is_left_alone(fill, tmp_path):
    with pytest.raises(KeyboardInterrupt), staging.staged(tmp_path / "out", "earlier") as root:
        before = contents(write_files(root, TWO_CLASSES))
        raise KeyboardInterrupt
    assert fill(data=root) == 1
    assert contents(root) == before


def test_out_may_not_lie_in_a_linked_class_folder(fill, tmp_path, capsys):
    write_files(tmp_path / "data", TWO_CLASSES)
    (tmp_path / "data/c").symlink_to(write_files(tmp_path / "elsewhere", ["0.png"]))
    assert fill(out=tmp_path / "elsewhere/new") == 1
    assert "outside the data set" in capsys.readouterr().err and not (tmp_path / "elsewhere/new").exists()


def test_a_second_command_into_one_out_is_refused_while_the_first_runs_and_after_it(fill, tmp_path, monkeypatch):
    write_files(tmp_path / "data", TWO_CLASSES)
    with staging.staged(tmp_path / "out", "first") as root:
        write_files(root, ["first.png"])
        assert fill() == 1
    assert contents(tmp_path / "out").keys() == {"first.png"}

    lock = staging.FileLock

    def lock_after_another_has_finished(path):
        write_files(tmp_path / "late", ["first.png"])
        return lock(path)

    monkeypatch.setattr(staging, "FileLock", lock_after_another_has_finished)
    with pytest.raises(HaeError, match="is not empty"), staging.staged(tmp_path / "late", "second"):
        pass
    assert [path.name for path in (tmp_path / "late").iterdir()] == ["first.png"]


@pytest.mark.parametrize(("name", "repaired"), [("test/a/0.png", blobs(9)), ("train/a/0.txt", "a new caption")])
def test_a_file_that_was_repaired_after_an_interruption_is_copied_again(fill, tmp_path, monkeypatch, name, repaired):
    data = write_files(tmp_path / "data", ["train/a/0.png", "train/b/0.png", "test/a/0.png"])
    write_files(data, {"train/a/0.txt": "a caption"})

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(generation.OutputWriter, "__call__", interrupt)
        assert fill() == 130
    write_files(data, {name: repaired})
    assert fill() == 0
    assert (tmp_path / "out" / name).read_bytes() == (data / name).read_bytes()


def test_a_cut_test_image_and_an_endless_strip_are_named_and_left_out(fill, tmp_path, capsys):
    data = write_files(tmp_path / "data", ["train/a/0.png", "train/b/0.png", "test/a/0.png"])
    (data / "test/a/cut.png").write_bytes((data / "test/a/0.png").read_bytes()[:-400])
    Image.new("L", (3_000_000, 1)).save(data / "train/a/strip.png")
    assert fill() == 0
    warned = capsys.readouterr().err
    assert "cut.png" in warned and "65,535 px a side" in warned and len(manifest(tmp_path / "out")) == 5


def test_an_output_depends_on_no_image_but_its_source(fill, tmp_path):
    data = write_files(tmp_path / "data", ["a/0.png", "a/1.png", "a/2.png"])
    assert fill("--size", "resolution") == 0
    shutil.copy(data / "a/2.png", data / "a/1.png")
    assert fill("--size", "resolution", out=tmp_path / "again") == 0
    assert contents(tmp_path / "again")["a/0-000.png"] == contents(tmp_path / "out")["a/0-000.png"]
