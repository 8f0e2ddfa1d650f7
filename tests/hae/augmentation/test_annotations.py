"""Masks and label files move with their images, or the command refuses."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tests.hae.commands.test_augment import contents, manifest
from tests.hae.pictures import blobs, write_files

MASK = Image.new("L", (64, 48))
MASK.paste(3, (24, 16, 40, 32))
YOLO = "7 0.5 0.5 0.25 0.333333\n"
VOC = (
    "<annotation><filename>x.png</filename><object><name>a</name>"
    "<bndbox><xmin>25</xmin><ymin>17</ymin><xmax>40</xmax><ymax>32</ymax></bndbox></object></annotation>"
)


def photo():
    """A bright square where the annotations say, on a dark ground."""
    image = blobs(0).point(lambda value: value // 5)
    image.paste((255, 255, 255), (24, 16, 40, 32))
    return image


def square_in(path):
    grey = np.asarray(Image.open(path).convert("L"), float)
    return grey > (np.median(grey) + grey.max()) / 2


def box_around(square):
    rows, columns = square.nonzero()
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a/{}.png", "a/{}_mask.png"),
        ("a/{}.png", "a/mask_{}.gif"),
        ("a/{}.jpg", "a/{}.png"),
        ("images/{}.jpg", "masks/{}.png"),
        ("train_images/a/{}.png", "train_masks/a/{}-seg.png"),
    ],
)
def test_a_mask_moves_with_its_photo(fill, tmp_path, image, mask):
    write_files(tmp_path / "data", {image.format("x"): photo(), mask.format("x"): MASK})
    assert fill("--count", 4) == 0
    stems = ["x", "x-000", "x-001", "x-002"]
    assert [row["file"] for row in manifest(tmp_path / "out")] == list(map(image.format, stems))
    for stem in stems:
        moved = np.asarray(Image.open(tmp_path / "out" / mask.format(stem)).convert("L"))
        assert set(np.unique(moved)) == {0, 3}
        assert (square_in(tmp_path / "out" / image.format(stem)) != (moved > 0)).mean() < 0.02
    assert len({(tmp_path / "out" / mask.format(stem)).read_bytes() for stem in stems}) > 2


def test_a_photo_that_is_only_named_like_a_mask_stays_a_photo(fill, tmp_path):
    write_files(tmp_path / "data", ["face/1.jpg", "face/1_mask.jpg", "face_mask/1.jpg"])
    assert fill() == 0
    assert sum(row["kind"] == "real" for row in manifest(tmp_path / "out")) == 3


@pytest.mark.parametrize("packed", [False, True])
def test_yolo_boxes_move_and_the_folders_stay(fill, tmp_path, packed):
    files = {f"images/{part}/x.png": photo() for part in ("train", "val")}
    data = write_files(tmp_path / "data", files | {f"labels/{part}/x.txt": YOLO for part in ("train", "val")})
    assert fill("--count", 4, data=shutil.make_archive(data, "tar", data) if packed else data) == 0
    assert (tmp_path / "out/labels/val/x.txt").read_text() == YOLO
    for number in range(3):
        label, x, y, width, height = map(float, (tmp_path / f"out/labels/train/x-00{number}.txt").read_text().split())
        box = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) * [64, 48, 64, 48]
        assert label == 7
        assert np.abs(box - box_around(square_in(tmp_path / f"out/images/train/x-00{number}.png"))).max() <= 2


def test_voc_boxes_move_and_a_caption_is_copied(fill, tmp_path):
    write_files(tmp_path / "data", {"a/x.png": photo(), "a/x.xml": VOC, "a/x.txt": "a square, 16 px wide"})
    assert fill("--count", 3) == 0
    for stem in ("x-000", "x-001"):
        root = ElementTree.parse(tmp_path / f"out/a/{stem}.xml")
        box = np.array([int(corner.text) for corner in root.find("object/bndbox")]) - [1, 1, 0, 0]
        assert root.findtext("filename") == f"{stem}.png"
        assert np.abs(box - box_around(square_in(tmp_path / f"out/a/{stem}.png"))).max() <= 2
        assert (tmp_path / f"out/a/{stem}.txt").read_text() == "a square, 16 px wide"


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a/x.txt", "0 0.1 0.1 0.5 0.1 0.3 0.6\n", ()),
        ("a/x.json", '{"shapes": [{"points": [[1, 2]]}]}', ()),
        ("coco.json", '{"annotations": [{"bbox": [1, 2, 3, 4]}]}', ()),
        ("bounding_boxes.txt", "1 60.0 27.0 325.0 304.0", ()),
        ("annotations.xml", '<annotations><image><box xtl="1"/></image></annotations>', ()),
        ("boxes.csv", "filename,class,xmin,ymin,xmax,ymax\na/x.png,a,1,2,3,4", ()),
        ("a/x.txt", YOLO, ("--size", 32)),
        ("a/x_mask.png", MASK, ("--size", 32)),
    ],
)
def test_annotations_that_cannot_move_are_refused_or_left_out_on_request(fill, tmp_path, capsys, name, content, flags):
    write_files(tmp_path / "data", {"a/x.png": photo(), "b/y.png": blobs(1), name: content})
    assert fill(*flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line and "--no-annotations" in line and not (tmp_path / "out").exists()
    assert fill(*flags, "--no-annotations") == 0
    assert contents(tmp_path / "out").keys() == {"a/x.png", "a/x-000.png", "b/y.png", "b/y-000.png", "manifest.csv"}


def test_a_method_that_draws_cannot_move_a_mask(fill, model_folder, tmp_path, capsys):
    write_files(tmp_path / "data", {"a/x.png": photo(), "a/x_mask.png": MASK})
    assert fill("--method", "geodesic", "--size", "original", model=model_folder) == 1
    assert "geodesic cannot move masks" in capsys.readouterr().err
