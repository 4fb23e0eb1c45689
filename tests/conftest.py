import pytest

pytest.register_assert_rewrite("support")

from support.files import hollow  # noqa: E402
from support.remote import Remote  # noqa: E402
from support.server import Server  # noqa: E402


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A folder that the shared server's file:// references may read."""
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def server(tmp_path_factory, root):
    shared = Server(tmp_path_factory.mktemp("server"), "--file-root", root)
    yield shared
    shared.stop()


@pytest.fixture
def start(tmp_path):
    """Starts servers of the test's own, on one data folder."""
    started = []

    def start_server(*flags, **keywords):
        started.append(Server(tmp_path, *flags, **keywords))
        return started[-1]

    yield start_server
    for own in started:
        own.stop()


@pytest.fixture
def remote():
    with Remote() as made:
        yield made


@pytest.fixture
def elsewhere():
    """A second one, and so another origin."""
    with Remote() as made:
        yield made


@pytest.fixture(scope="session")
def isa_servers(tmp_path_factory, server):
    """One for each instruction set that this CPU runs, with differing thread counts."""
    ladders = {"avx512": ["avx2", "avx512"], "avx2": ["avx2"], "neon": ["neon"], "scalar": []}
    names = ["scalar", *ladders[server.get("/healthz").json()["isa"]]]
    servers = [
        Server(tmp_path_factory.mktemp(name), "--isa", name, "--threads", 1 + 2 * place)
        for place, name in enumerate(names)
    ]
    yield servers
    for each in servers:
        each.stop()


@pytest.fixture
def endless(tmp_path):
    """Options for a job that reads a terabyte before it writes anything."""
    source = f"file://{hollow(tmp_path / 'endless', 1 << 18)}"
    return {"source": source, "scheme": "uint1", "granularity": "tensor"}


@pytest.fixture
def lone_worker(start, tmp_path):
    return lambda *flags: start(
        "--workers",
        1,
        "--file-root",
        tmp_path,
        "--max-disk",
        "1TB",
        "--drain-time",
        "100ms",
        *flags,
    )
