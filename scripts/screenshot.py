"""Takes docs/page.png: the page in Chromium, after it has made a family of a real model."""

import base64
import importlib
import sys
import tempfile
import time
from pathlib import Path

from harness.server import Server, until

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [Path("/usr/share/games/fortunes", name) for name in ("science", "literature")]
SIZES = "q8_0", "q5_k_m", "q4_k_m", "iq3_m"
TOKENS, WIDTH = 4096, 1280


def main(picture: Path, folder: Path) -> None:
    browser = importlib.import_module("browser.page")  # of the tests, which have no annotations
    server = Server(folder)
    try:
        with browser.chromium() as driver:
            page = browser.Page(driver, server.url, folder, width=WIDTH)
            page.set(source=MODEL, runtime="llama.cpp or Ollama")
            page.add_sizes(*SIZES)
            page.give_text(*TEXTS)
            page.set(tokens=TOKENS)
            page["#run"].click()
            while not page.text("#status").endswith("."):
                time.sleep(1)  # The tests' quick polling would take a core from the job.
            if problem := page.text("#problems"):
                sys.exit(problem)
            until(lambda: "succeeded" in page.text("#jobs"))
            page.set(member=page.each("#member option")[SIZES.index("q4_k_m")])
            page.script("document.activeElement.blur()")
            height = page.script("return document.documentElement.scrollHeight")
            clip = {"x": 0, "y": 0, "width": WIDTH, "height": height, "scale": 1}
            shot = page.devtools("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
            picture.write_bytes(base64.b64decode(shot["data"]))
    finally:
        server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
