from contextlib import ExitStack

import pytest

from deploy.compose import CLUSTER, ComposedSeaweed, services_of, succeeds
from harness.server import Server


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    return services_of(tmp_path_factory.mktemp("compose"), CLUSTER)


@pytest.fixture(scope="session")
def weed(services):
    """The compose file's. The pods use it too, because a new one takes 15 s to warm up."""
    with ComposedSeaweed(services["seaweedfs"]) as engine:
        assert succeeds(engine.command_of(services["bucket"]))
        yield engine


@pytest.fixture
def container(tmp_path_factory):
    """Starts the binary with a container's variables, but for its address and its data folder."""
    with ExitStack() as stack:

        def start_container(variables, *flags):
            started = Server(tmp_path_factory.mktemp("container"), *flags, env=variables)
            stack.callback(started.stop)
            return started

        yield start_container
