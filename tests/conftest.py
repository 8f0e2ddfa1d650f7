import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from hae.recipes.presets import SMOKE
from hae.saving.registry import quiet_mlflow
from tests.helpers import PROJECT, Built, build_in_process

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach the user's own servers, or probe for a cloud.
for name in list(os.environ):
    if name.startswith(("AWS_", "HAE_OUT", "HAE_STORE", "MLFLOW_", "RAY_")):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
quiet_mlflow()


@pytest.fixture(scope="session")
def shared() -> Path:
    folder = PROJECT.parent / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("the reference files in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def built(tmp_path_factory) -> Built:
    """Every stage of the smoke preset, without Ray. One process builds it, and each takes a copy to add to."""
    session = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session = session.parent
    with FileLock(session / "smoke.lock"):
        original = build_in_process(SMOKE, session / "smoke")
    return original.fork(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def model_folder(built) -> Path:
    return built.folder("report") / "model"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture
def kernel_cache(monkeypatch, tmp_path):
    """Compiled kernels go to `tmp_path / "cache"`, and not to the user's own."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", default_cache_dir())  # As importing the compiler leaves it.
    monkeypatch.setenv("HAE_CACHE", str(tmp_path / "cache"))
