import os
import sys

import pytest

from infra.services import Services
from pipeline.store import s3
from pipeline.store.artifacts import Store
from pipeline.store.backends import open_storage
from tests.cluster.running import Running, alive, family, kill
from tests.helpers import run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share `services` run in order in one process, and all others beside them."""
    for item in items:
        if "services" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("services"))


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    """What `make up` starts, with this process's environment pointing at it."""
    services = Services(tmp_path_factory.mktemp("services"), cpus=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HAE_OUT", str(tmp_path_factory.mktemp("out")))
        services.up()
        for name, value in services.environment().items():
            patch.setenv(name, value)
        s3.client.cache_clear()
        try:
            yield services
        finally:
            run([sys.executable, "-m", "infra.services", "down", "--folder", services.folder], check=True)


@pytest.fixture(scope="session")
def submitted(services):
    """The output of the bare `ray job submit`, from a shell that has sourced the one file."""
    script = 'source "$0" && ray job submit -- python -m pipeline.run all --preset smoke'
    result = run(["bash", "-c", script, services.folder / "env.sh"], env={"PATH": os.defpath}, cwd=services.folder)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(scope="session")
def store(submitted):
    return Store(open_storage(os.environ["HAE_STORE"]))


@pytest.fixture
def start():
    started = []

    def start(command, env=None):
        started.append(Running(command, env))
        return started[-1]

    yield start
    for each in started:
        print(each.output)
        if alive(each.process):
            kill(family(each.process))
