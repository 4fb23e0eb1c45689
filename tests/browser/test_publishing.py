"""Publishing from the page, to the mock of the Hub."""

from harness.server import until
from support import seeded
from support.hub import READ, WRITE, Hub

KEPT = """return JSON.stringify([localStorage, sessionStorage, document.cookie, location.href,
    performance.getEntriesByType("resource").map(({ name }) => name)])"""


def test_a_result_is_published_with_a_token_that_the_page_neither_keeps_nor_shows(
    visit, start, remote, elsewhere, write, tmp_path
):
    hub = Hub(remote, elsewhere)
    server = start("--allow-host", hub.storage.host, env={"HF_ENDPOINT": hub.api.url})
    page = visit(server)
    page.pick(*(write(*each) for each in seeded.folder("Llama", width=64).items()))
    page.set(format="gguf", scheme="q8_0", destination="hf://me/m", destination_token=READ)
    token = page["#destination_token"]
    assert token.get_attribute("type") == "password" and page.text("#run") == "Quantize and publish"
    page.run("Failed.")
    assert page.text("#problems").startswith("destination_failed") and not hub.repositories

    page.set(destination_token=f" {WRITE} ")
    page.run()
    made = hub.repositories["me/m"]
    assert made.private and page.download() == made.files()[page.saved_as]
    assert page.text("#published") == f"Published to hf://me/m/{page.saved_as}"
    assert token.get_attribute("value") == "" and "quantize?" in page.script(KEPT)
    assert WRITE not in page.driver.page_source + page.script(KEPT) + server.log.read_text()

    page.set(destination="hf://me/open", destination_token=WRITE)
    page["#public"].click()
    page.run()
    assert not hub.repositories.pop("me/open").private
    assert (
        page.curl(tmp_path / "in", HF_TOKEN=WRITE) in hub.repositories["me/open"].files().values()
    )

    page.set(destination_token=WRITE)
    page.driver.get(f"{server.url}/healthz")
    page.driver.back()
    until(lambda: page.text("#version"))
    assert page["#destination_token"].get_attribute("value") == ""
