import contextlib

import pytest

from harness import HAS, Cluster, Server
from harness.ways import WAYS, Way


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*features): commands, or properties of harness.HAS")


def pytest_runtest_setup(item):
    for feature in (feature for marker in item.iter_markers("needs") for feature in marker.args):
        if not HAS[feature]:
            pytest.skip(f"the server lacks {feature}")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack):
    """Starts a server with these config lines. Its log is shown if the test fails."""

    def start(*config, **options):
        server = stack.enter_context(Server(*config, **options))
        stack.callback(lambda: (server.dir / "log").exists() and print(server.log[-3000:]))
        return server

    return start


@pytest.fixture
def start_cluster(stack):
    return lambda *config, **options: stack.enter_context(Cluster(*config, **options))


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def root(server):
    return server.root


@pytest.fixture(params=WAYS)
def way(request, server):
    """Each way for the tenant `a` to send its commands."""
    if request.param == "plain" and not HAS.callers:
        pytest.skip("the server lacks callers")
    return Way(server, request.param)


@pytest.fixture
def a(way):
    return way.connect("a")
