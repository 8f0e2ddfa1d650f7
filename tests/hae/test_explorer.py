import base64
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace

import psutil
import pytest
import requests
import torch
from PIL import Image

import hae
from hae import ball
from hae.cli import main
from hae.data.dataset import Dataset
from hae.data.glyphs import render_glyph
from hae.data.photos import Photo
from hae.explorer.disk import Disk
from hae.explorer.uploads import sample_photo
from hae.explorer.views import Views
from hae.model import Model
from hae.recipes.assembly import model_parts
from hae.seeding import stream
from tests.helpers import HEIC

NAME = "<i>${1+1} {{x}} & é"


def test_the_disk_shows_the_reference_at_its_radius_and_others_at_their_nearest_points():
    codes = ball.rescale(torch.randn(40, 3, generator=stream("disk"), dtype=torch.float64), 3)
    codes[:, 2] /= 4
    codes[0] = ball.rescale(torch.tensor([0.0, 1.0, 0.0]), 5)
    points = Disk(codes[0], codes, hyperbolic=True).place(codes)
    assert points[0].tolist() == pytest.approx([0, float(codes[0, 1])], abs=1e-6)
    # The hyperbolic theorem of Pythagoras, from the reference and from the centre, gives one height over the plane.
    heights = [
        ball.distance(start, codes).cosh() / ball.distance(flat, points).cosh()
        for start, flat in ((codes[0], points[0]), (0 * codes[0], 0 * points[0]))
    ]
    assert torch.allclose(*heights)
    assert Disk(9 * codes[0], codes, hyperbolic=False).place(20 * codes).norm(dim=1).max() <= 1 + 1e-9


def test_the_nearest_seen_classes_go_by_their_names_as_text_or_else_by_number(built):
    (config, weights), data = model_parts(built.job("generate")), Dataset(built.folder("data"))
    assert config.methods["warp"].classes == tuple(data.trained)
    label = len(data.trained) - 1
    weights["warp"]["seen_groups"].fill_(2 * label + 1)

    def shown(names):
        model = Model(
            replace(config, methods={"warp": replace(config.methods["warp"], classes=names)}),
            weights,
            torch.device("cpu"),
        )
        return Views(model).neighbours(Photo(data.pixels(torch.tensor([0]))), "warp")

    assert f">{data.trained[label]}<" in shown(config.methods["warp"].classes)
    assert ">&lt;i&gt;${1+1} {{x}} &amp; é<" in shown((*data.trained[:label], NAME))
    assert f">Class {label}<" in shown(())


def test_without_gradio_the_command_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert main(["explore", "model"]) == 1
    assert "pip install '.[explore]'" in capsys.readouterr().err


@pytest.fixture
def model_folder(model_folder, tmp_path):
    """With a warp whose strongest edit loses the class, or Keep would have no effect and no slider."""
    file = shutil.copytree(model_folder, tmp_path / "model") / "config.json"
    config = json.loads(file.read_text())
    config["methods"]["warp"]["calibration"]["retentions"][-1] = 0.615
    file.write_text(json.dumps(config))
    return file.parent


@pytest.fixture
def explorer(model_folder, tmp_path):
    """The server's process and address. Its temporary files lie in `tmp_path / "temp"`."""
    (tmp_path / NAME).symlink_to(model_folder)
    (tmp_path / "temp").mkdir()
    command = [sys.executable, "-c", "import hae.cli; hae.cli.main()", "explore", NAME, "--no-browser"]
    settings = os.environ | {"TMPDIR": str(tmp_path / "temp"), "GRADIO_ROOT_PATH": "/of-another-app"}
    with subprocess.Popen(command, cwd=tmp_path, env=settings, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, re.search(r"http\S+", server.stdout.readline())[0]
        finally:
            server.kill()


def inline(image):
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


@pytest.mark.slow
def test_in_a_browser_the_outputs_follow_the_photo_and_the_sliders(explorer, page, model_folder, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    (server, address), model, asked = explorer, hae.load(model_folder), []
    a, b, bad = tmp_path / "a.png", tmp_path / "b é.HEIC", tmp_path / "bad.png"
    render_glyph("A", 0, 64).save(a)
    b.write_bytes(HEIC.read_bytes())
    bad.write_text("text")

    def drop(zone, file):
        page.locator(f"#{zone} input[type=file]").set_input_files(file)

    def shows(file, **options):
        """The page has the very images that the library makes."""
        made = model.generate([file], 12, **options)[0]
        expect(page.locator("#new img").first).to_have_attribute("src", inline(made[0]))
        return made

    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    expect(page.locator("header")).to_contain_text(NAME)
    drop("photo", a)
    first = shows(a)
    expect(page.locator("#disk .hae-made circle")).to_have_count(12)
    expect(page.locator("#neighbours")).to_contain_text("Nearest seen classes")
    keep = page.get_by_label("range slider for Keep")
    expect(keep).to_have_attribute("min", "0.61")
    keep.press("End")
    drop("photo", b)
    assert shows(b, keep=1)[0] != first[0]

    page.get_by_role("radio", name="geodesic").check()
    before = shows(b, method="geodesic")
    expect(page.locator("#inversion img").last).to_have_attribute("src", inline(model.reconstruct([b])[0]))
    for half_typed in ("", "0"):
        with page.expect_response(re.compile("queue/join")):
            page.get_by_label("number input for Radius").fill(half_typed)
    page.get_by_label("range slider for Radius").fill("4")
    after = shows(b, radius=4)
    assert before[0] != after[0]
    page.get_by_label("range slider for Radius").dispatch_event("pointerup")
    expect(page.get_by_label("range slider for Step")).to_have_attribute("max", "8")
    page.reload()
    expect(page.get_by_label("number input for Radius")).to_have_value("4")
    dropped = page.evaluate_handle(
        "bytes => { const data = new DataTransfer(); "
        "data.items.add(new File([new Uint8Array(bytes)], 'b é.HEIC')); return data }",
        list(b.read_bytes()),
    )
    page.locator("#new p").dispatch_event("drop", {"dataTransfer": dropped})
    shows(b, radius=4)
    drop("photo", bad)
    expect(page.get_by_text("bad.png is not an image")).to_be_visible()
    assert page.locator(".toast-body.error").count() == 0
    with page.expect_download() as download:
        page.locator("#new").get_by_text("Download").click()
    assert download.value.suggested_filename == "b_é-geodesic-radius4-step8-seed0.zip"
    with zipfile.ZipFile(download.value.path()) as archive:
        assert [Image.open(archive.open(name)).tobytes() for name in archive.namelist()] == [x.tobytes() for x in after]

    page.get_by_role("radio", name="warp").check()
    page.get_by_role("tab", name="Interpolate").click()
    drop("second", a)
    expect(page.locator("#second-shown")).to_contain_text("Second photo")
    expect(page.locator("#frames img").last).to_have_attribute("src", inline(hae.read_image(a, 32)))

    page.get_by_role("tab", name="New images").click()
    render_glyph("A", 0, 64).resize((900, 600)).save(wide := tmp_path / "wide.png")
    drop("photo", wide)
    page.get_by_label("Size").click()
    page.get_by_role("option", name="Original").click()
    page.get_by_role("button", name="Make a zip at the full size").click()
    with page.expect_download() as download:
        page.locator("#exported a[download]").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        expected = model.generate([wide], 12, size="original")[0][0]  # A change of method has reset the slider.
        assert Image.open(archive.open(archive.namelist()[0])).tobytes() == expected.tobytes()

    assert [url for url in asked if not url.startswith((address, "data:", "blob:"))] == []
    sockets = psutil.Process(server.pid).net_connections()
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
    with requests.Session() as session:
        session.trust_env = False
        assert session.get(address, headers={"Host": "elsewhere.test"}).status_code == 400
    assert list((tmp_path / "temp").rglob("a.png"))
    server.send_signal(signal.SIGHUP)
    assert server.wait(30) == 0 and not list((tmp_path / "temp").rglob("a.png"))


@pytest.mark.slow
def test_builtin_opens_with_a_sample_photo_and_zips_the_full_size(page, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    command = [sys.executable, "-m", "hae", "explore", "builtin", "--no-browser"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(re.search(r"http\S+", server.stdout.readline())[0])
            expect(page.locator("#new img")).to_have_count(12)
            expect(page.locator("header")).to_contain_text("CC BY 2.0")
            sample_photo().resize((900, 600)).save(tmp_path / "large.png")
            page.locator("#photo input").set_input_files(tmp_path / "large.png")
            page.get_by_text("Make a zip at the full size").click()
            with page.expect_download(timeout=60_000) as download:
                page.locator("#exported a").click(timeout=60_000)
            with zipfile.ZipFile(download.value.path()) as archive:
                assert [Image.open(archive.open(name)).size for name in archive.namelist()] == [(900, 600)] * 12
        finally:
            server.terminate()


def test_a_loss_over_the_whole_is_said_in_words(model_folder):
    flat = Photo(torch.full((1, 3, 32, 32), 20, dtype=torch.uint8))
    assert "mean colour alone" in Views(hae.load(model_folder)).photo(flat, "geodesic", "Your photo")
