import pytest

from browser.page import Page, chromium


@pytest.fixture(scope="session")
def driver():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(driver, tmp_path):
    """Opens a server's page. A script's error, or a breach of the policy, fails the test."""
    yield lambda server, **keywords: Page(driver, server.url, tmp_path / "saved", **keywords)
    driver.get("about:blank")
    assert [line for line in driver.get_log("browser") if line["source"] != "network"] == []


@pytest.fixture
def page(visit, server):
    return visit(server)


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return write_file
