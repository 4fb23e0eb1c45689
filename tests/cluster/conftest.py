import pytest

from harness.cluster import Cluster


@pytest.fixture
def cluster(tmp_path, seaweed, postgres):
    with Cluster(tmp_path, seaweed, postgres) as made:
        yield made


@pytest.fixture
def long_lease(cluster):
    """For tests in which no replica dies. A busy machine can outlast the short one."""
    cluster.variables["QUANTD_LEASE"] = "1m"


@pytest.fixture(scope="module")
def trio(tmp_path_factory, seaweed, postgres):
    """Two replicas that answer, and one that runs a job at a time."""
    with Cluster(tmp_path_factory.mktemp("trio"), seaweed, postgres) as made:
        room = "--file-root", tmp_path_factory.getbasetemp(), "--max-disk", "1TB"
        for role in "api", "api", "worker":
            made.start(role, "--workers", 1, "--lease", "1m", *room)
        yield made
