from functools import cache

import pytest

pytest.register_assert_rewrite("harness", "support")

from harness.cluster import Stores  # noqa: E402
from harness.files import hollow  # noqa: E402
from harness.server import BACKEND, SANITIZED, Server  # noqa: E402
from support.remote import Remote  # noqa: E402


def pytest_runtest_setup(item):
    for mark in item.iter_markers("not_on"):
        if BACKEND in mark.args:
            pytest.skip(mark.kwargs["reason"])


@pytest.fixture(scope="session")
def postgres():
    from harness.engines import Postgres  # only those who ask for an engine need its packages

    with Postgres(fsync=BACKEND == "folder") as engine:
        yield engine


@pytest.fixture(scope="session")
def seaweed():
    from harness.engines import Seaweed

    with Seaweed() as engine:
        yield engine


@pytest.fixture(scope="session", autouse=True)
def backend(request):
    """With QUANTD_BACKEND=s3 each data folder has a prefix; with =cluster, a database too."""
    names = {"folder": [], "s3": ["seaweed"], "cluster": ["seaweed", "postgres"]}[BACKEND]
    if engines := [request.getfixturevalue(name) for name in names]:
        Server.stores_of = staticmethod(cache(lambda _: Stores(*engines)))


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A folder that the shared server's file:// references may read."""
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def server(tmp_path_factory, root):
    lease = {"QUANTD_LEASE": "1m"} if BACKEND == "cluster" else {}  # as no test kills this one
    shared = Server(tmp_path_factory.mktemp("server"), "--file-root", root, env=lease)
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
    (tmp_path / "data/reserve").unlink(missing_ok=True)  # pytest keeps the folders of three runs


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
    """One for each instruction set that this CPU runs, with differing thread counts. Sanitized,
    scalar is very slow, so it is left to compare-isas."""
    ladders = {"avx512": ["avx2", "avx512"], "avx2": ["avx2"], "neon": ["neon"], "scalar": []}
    names = ["scalar", *ladders[server.get("/healthz").json()["isa"]]]
    servers = [
        Server(tmp_path_factory.mktemp(name), "--isa", name, "--threads", 1 + 2 * place)
        for place, name in enumerate(names)
        if not SANITIZED or name != "scalar" or len(names) == 1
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
def keys(tmp_path):
    """Flags for the keys first-key and second-key, in a file as an editor might save it."""
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbffirst-key \r\n\r\n# a note\r\n second-key # ci")
    return "--api-keys-file", tmp_path / "keys"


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
