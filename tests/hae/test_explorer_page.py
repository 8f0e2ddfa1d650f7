"""The explorer in a browser. Most tests share one server, which runs in this process so that they can hold it up."""

import base64
import os
import re
import signal
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from unittest import mock

import numpy as np
import psutil
import pytest
import requests
import torch
from PIL import Image
from playwright.sync_api import expect

import hae
from hae.builtin import builtin_parts
from hae.data.glyphs import render_glyph
from hae.data.images import png
from hae.explorer.server import serving
from hae.figures.pages import inline
from hae.model import Model
from hae.saving.folder import read_model
from tests.helpers import HEIC

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

NAME = "<i>${1+1} {{x}} & é"


@pytest.fixture(scope="module")
def model(model_folder):
    """The smoke model, with `analogy` as a method that cannot interpolate."""
    config, weights = read_model(model_folder)
    builtin, builtin_weights = builtin_parts()
    config = replace(config, methods=config.methods | builtin.methods)
    return Model(config, builtin_weights | weights, torch.device("cpu"))


@pytest.fixture(scope="module")
def address(model):
    with mock.patch.dict(os.environ), serving(model, NAME, None) as address:
        yield address


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for letter in "AB":
        render_glyph(letter, 0, 64).save(folder / f"{letter.lower()}.png")
    render_glyph("A", 0, 64).resize((700, 450)).save(folder / "wide.png")
    (folder / "f é.HEIC").write_bytes(HEIC.read_bytes())
    (folder / "bad.png").write_text("text")
    Image.fromarray(np.arange(1024, dtype=np.uint16).reshape(32, 32)).save(folder / "dim.tif")
    return folder


class Explorer:
    """The page, as a user handles it."""

    def __init__(self, page, model, photos):
        self.page = page
        self.model = model
        self.photos = photos

    def upload(self, name):
        self.page.locator("#photo input[type=file]").set_input_files(self.photos / name)

    def drop(self, selector, *names):
        files = [[name, base64.b64encode((self.photos / name).read_bytes()).decode()] for name in names]
        transfer = self.page.evaluate_handle(
            """files => {
                const transfer = new DataTransfer();
                for (const [name, text] of files)
                    transfer.items.add(new File([Uint8Array.from(atob(text), c => c.charCodeAt(0))], name));
                return transfer }""",
            files,
        )
        self.page.locator(selector).dispatch_event("drop", {"dataTransfer": transfer})

    def box(self, label):
        return self.page.get_by_label(f"number input for {label}")

    def slider(self, label):
        return self.page.get_by_label(f"range slider for {label}")

    def choose(self, method):
        self.page.get_by_role("radio", name=method).check()

    def resize(self, size):
        self.page.get_by_label("Size").click()
        self.page.get_by_role("option", name=size).click()

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def settle(self):
        expect(self.page.get_by_text("Working…")).to_be_hidden()

    def shows(self, name, **options):
        """The page comes to hold the very images that the library makes."""
        images = self.model.generate([self.photos / name], 12, **options)[0]
        expect(self.page.locator("#new img").first).to_have_attribute("src", inline(png(images[0])))
        self.settle()
        return images

    def shows_frames(self, first, last):
        for frame, name in ((0, first), (11, last)):
            source = inline(png(hae.read_image(self.photos / name, 32)))
            expect(self.page.locator("#frames img").nth(frame)).to_have_attribute("src", source)

    def download(self, panel):
        """The zip's name, and its images' bytes."""
        with self.page.expect_download() as download:
            self.page.locator(f"{panel} a[download]").click()
        with zipfile.ZipFile(download.value.path()) as archive:
            images = [Image.open(archive.open(name)).tobytes() for name in archive.namelist()]
        return download.value.suggested_filename, images


@pytest.fixture
def explorer(address, page, model, photos):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(address)
    page.wait_for_function("window.haeNextRevision")
    yield Explorer(page, model, photos)
    assert page.locator(".toast-body.error").count() == 0
    assert [url for url in requested if not url.startswith((address, "data:", "blob:"))] == []


@pytest.fixture
def gate(model, monkeypatch):
    """While it is cleared, the model gives no further image."""
    gate = threading.Event()
    gate.set()
    sample = model.sample

    def held_up(*arguments):
        for image in sample(*arguments):
            gate.wait(60)
            yield image

    monkeypatch.setattr(model, "sample", held_up)
    yield gate
    gate.set()


def test_the_outputs_follow_the_photo_and_the_settings_and_open_large(explorer, page, model, photos):
    expect(page.locator("header")).to_contain_text(NAME)
    explorer.upload("a.png")
    explorer.shows("a.png")
    expect(page.locator("#disk .hae-made circle")).to_have_count(12)
    expect(page.locator("#neighbours")).to_contain_text("Nearest seen classes")

    page.locator("#new img").nth(2).click()
    large = page.locator("dialog img")
    expect(large).to_have_attribute("src", page.locator("#new img").nth(2).get_attribute("src"))
    assert large.bounding_box()["height"] > 600
    page.keyboard.press("Escape")
    expect(large).to_be_hidden()

    explorer.choose("geodesic")
    explorer.slider("Radius").fill("4")
    explorer.shows("a.png", radius=4)
    inversion = inline(png(model.reconstruct([photos / "a.png"])[0]))
    expect(page.locator("#inversion img").last).to_have_attribute("src", inversion)
    page.reload()
    expect(explorer.box("Radius")).to_have_value("4")
    explorer.drop("#new p", "f é.HEIC")
    images = explorer.shows("f é.HEIC", radius=4)
    explorer.upload("bad.png")
    expect(page.get_by_text("bad.png is not an image")).to_be_visible()
    name, zipped = explorer.download("#new")
    assert name == "f_é-geodesic-radius4-step8-seed0-square32.zip"
    assert zipped == [image.tobytes() for image in images]

    explorer.upload("dim.tif")
    expect(page.locator("#inversion")).to_contain_text("takes 0 as black and 1023 as white")


def test_old_results_are_dimmed_and_cannot_be_downloaded(explorer, page, gate):
    explorer.upload("a.png")
    explorer.shows("a.png")
    for change in (lambda: explorer.upload("b.png"), lambda: explorer.slider("Keep").fill("0.95")):
        gate.clear()
        change()
        page.wait_for_function("document.querySelector('#new a').inert", timeout=5000)
        expect(page.locator("#new")).to_have_css("opacity", "0.4")
        expect(page.get_by_text("Working…")).to_be_visible()
        gate.set()
        explorer.settle()
    name, zipped = explorer.download("#new")
    assert name.startswith("b-warp-keep0.95")
    assert zipped == [image.tobytes() for image in explorer.shows("b.png", keep=0.95)]


def test_a_full_size_zip_shows_its_progress_and_never_outlives_its_photo(explorer, page, model, photos, gate):
    explorer.upload("wide.png")
    explorer.resize("Original")
    button = page.get_by_role("button", name="Make a zip at the full size")
    button.click()
    name, zipped = explorer.download("#exported")
    assert name == "wide-warp-keep0.9-seed0-original.zip"
    assert zipped[0] == model.generate([photos / "wide.png"], 12, size="original")[0][0].tobytes()

    gate.clear()
    button.click()
    expect(page.locator("#exported progress")).to_be_visible()
    explorer.upload("b.png")
    expect(page.locator("#exported progress")).to_be_hidden()
    gate.set()
    explorer.shows("b.png", size="original")
    expect(page.locator("#exported .hae-zip")).to_be_hidden()

    explorer.upload("wide.png")
    button.click()
    assert explorer.download("#exported") == (name, zipped)


def test_typed_values_stay_and_one_slider_never_moves_another(explorer, page):
    explorer.upload("a.png")
    explorer.choose("geodesic")
    for label, typed in (("Radius", "5.5"), ("Step", "14")):
        explorer.box(label).click(click_count=3)
        explorer.box(label).press_sequentially(typed, delay=50)
        explorer.box(label).blur()
    page.get_by_label("Seed").fill("123456789")
    explorer.shows("a.png", radius=5.5, step=14, seed=123456789)
    assert "radius5.5-step14-seed123456789" in explorer.download("#new")[0]

    explorer.slider("Step").fill("8")
    explorer.slider("Radius").press("Home")
    explorer.slider("Radius").dispatch_event("pointerup")
    expect(page.locator("#new")).to_contain_text("Step acts as 0.02")
    explorer.slider("Radius").press("End")
    explorer.shows("a.png", radius=6.21, step=8, seed=123456789)
    expect(explorer.box("Step")).to_have_value("8")

    for typed, message in (("", "radius needs a value"), ("9", "radius must be above 0 and at most")):
        explorer.box("Radius").fill(typed)
        expect(page.locator("#new")).to_contain_text(message)


def test_only_methods_that_can_interpolate_are_offered_for_it(explorer, page):
    explorer.upload("a.png")
    expect(page.locator("#disk svg")).to_be_visible()
    explorer.choose("analogy")
    explorer.shows("a.png", method="analogy")
    expect(page.get_by_role("tab", name="Interpolate")).to_be_hidden()
    expect(page.locator("#disk svg")).to_have_count(0)
    explorer.choose("warp")
    explorer.open_tab("Interpolate")
    expect(page.get_by_role("radio")).to_have_count(2)
    explorer.open_tab("New images")
    expect(page.get_by_role("radio", name="analogy")).to_be_visible()


def test_two_dropped_photos_give_frames_and_each_download_has_its_own_name(explorer, page):
    explorer.open_tab("Interpolate")
    explorer.drop("#frames", "a.png")
    explorer.drop("#frames", "b.png")
    explorer.shows_frames("a.png", "b.png")
    explorer.drop("#frames", "b.png", "a.png")
    explorer.shows_frames("b.png", "a.png")

    explorer.choose("geodesic")
    link = page.locator("#frames a")
    explorer.box("Radius").fill("5")
    expect(link).to_have_attribute("download", "b-to-a-geodesic-radius5-square32.zip")
    explorer.resize("128 px")
    expect(link).to_have_attribute("download", "b-to-a-geodesic-radius5-128px.zip")


def test_the_command_opens_builtin_with_a_sample_stays_on_loopback_and_deletes_its_uploads(page, photos, tmp_path):
    command = [sys.executable, "-m", "hae", "explore", "builtin", "--no-browser"]
    settings = os.environ | {"TMPDIR": str(tmp_path), "GRADIO_ROOT_PATH": "/of-another-app"}
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http\S+", server.stdout.readline())[0]
            page.goto(address)
            expect(page.locator("#new img")).to_have_count(12)
            expect(page.locator("header")).to_contain_text("CC BY 2.0")
            expect(page.get_by_role("tab", name="Interpolate")).to_be_hidden()
            Explorer(page, hae.load("builtin", "cpu"), photos).upload("a.png")
            expect(page.locator("#new a")).to_have_attribute("download", re.compile("^a-analogy"))

            sockets = psutil.Process(server.pid).net_connections()
            assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
            with requests.Session() as session:
                session.trust_env = False
                assert session.get(address, headers={"Host": "elsewhere.test"}).status_code == 400
            assert list(tmp_path.rglob("a.png"))
            server.send_signal(signal.SIGHUP)
            assert server.wait(30) == 0
            assert not list(tmp_path.rglob("a.png"))
        finally:
            server.kill()
