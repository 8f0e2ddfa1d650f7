import pytest

import hae
from hae.recipes.presets import SMOKE
from pipeline.graph import stages_for
from tests.helpers import build_in_process, only

RECIPE = only(SMOKE, "diffusion")


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """The tiny decoder's own stages."""
    return build_in_process(RECIPE, tmp_path_factory.mktemp("diffusion"), "diffusion")


@pytest.fixture(scope="package")
def folder(trained):
    """The report's folder."""
    trained.ensure(*(stage.name for stage in stages_for("all", RECIPE)))
    return trained.folder("report")


@pytest.fixture(scope="package")
def model(folder):
    return hae.load(folder / "model", "cpu")


@pytest.fixture(scope="module")
def copy(trained, folder, tmp_path_factory):
    """The store that the fixture `sweep` adds to."""
    return trained.fork(tmp_path_factory.mktemp("studies") / "store")
