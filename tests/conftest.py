import os
import shutil
from pathlib import Path

import pytest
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
    """Every stage of the smoke preset, without Ray."""
    return build_in_process(SMOKE, tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def model_folder(built) -> Path:
    return built.folder("report") / "model"


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline).new_page()
