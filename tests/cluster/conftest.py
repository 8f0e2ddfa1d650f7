import os
import shutil
import sys
import uuid

import pytest

from pipeline.store import s3
from pipeline.store.artifacts import Store
from pipeline.store.backends import open_storage
from tests.cluster.limited import LimitedServices
from tests.cluster.proxy import FaultyProxy
from tests.cluster.running import Running, alive, eventually, family, kill
from tests.helpers import run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share a server run in one process, and all others beside them."""
    for item in items:
        if "services" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("services"))
        elif "s3_server" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("s3"))


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    """What `make up` starts, with this process's environment pointing at it."""
    services = LimitedServices(tmp_path_factory.mktemp("services"), cpus=2)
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
            kill(family(services.processes.find("s3")))  # It would take 25 s to end in order.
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


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A second S3 server alone, so that its tests, which mostly wait, can run beside those of `services`."""
    server = LimitedServices(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("infra.services.USUAL_PORTS", {})
        server.start_s3(os.environ | server.environment())
    try:
        eventually(lambda: server.answers("s3"), 120)
        yield server
    finally:
        kill(family(server.processes.find("s3")))


@pytest.fixture
def proxy(s3_server, monkeypatch, tmp_path):
    """In front of `s3_server`, which this process reaches directly."""
    for name, value in s3_server.environment().items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("HAE_CACHE", str(tmp_path / "cache"))
    s3.client.cache_clear()
    with FaultyProxy(s3_server.ports["s3"]) as proxy:
        yield proxy
        proxy.shutdown()
    s3.client.cache_clear()


@pytest.fixture
def namespace():
    """Makes network namespaces, with loopback only, and returns their names."""
    names = []

    def make():
        name = f"hae-{uuid.uuid4().hex[:8]}"
        if not shutil.which("ip") or run(["ip", "netns", "add", name]).returncode:
            pytest.skip("no `ip` command, or no right to make network namespaces")
        names.append(name)
        run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
        return name

    yield make
    for name in names:
        run(["ip", "netns", "delete", name])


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
