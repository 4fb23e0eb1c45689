from contextlib import ExitStack

import pytest

from support.server import Server


@pytest.fixture
def container(tmp_path_factory):
    """Starts the binary with a container's variables, but for its address and its data folder."""
    with ExitStack() as stack:

        def start_container(variables, *flags):
            started = Server(tmp_path_factory.mktemp("container"), *flags, env=variables)
            stack.callback(started.stop)
            return started

        yield start_container
