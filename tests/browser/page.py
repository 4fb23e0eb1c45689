"""Debian's Chromium, and the page as a user works it."""

import subprocess
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.support.select import Select

from harness.server import ENVIRONMENT, until

FLAGS = [
    "--headless",
    "--no-sandbox",  # which root, as in a container, cannot have
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in FLAGS:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver"))


class Page:
    def __init__(self, driver, url, saved, width=1280, height=900, colours="light"):
        self.driver, self.saved, self.script = driver, saved, driver.execute_script
        self.devtools("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(saved))
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **screen)
        scheme = {"name": "prefers-color-scheme", "value": colours}
        self.devtools("Emulation.setEmulatedMedia", features=[scheme])
        driver.get(url)
        until(lambda: self.text("#version") or self["#unlock"].is_displayed())

    def devtools(self, command, **arguments):
        return self.driver.execute_cdp_cmd(command, arguments)

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression="e.textContent"):
        everything = "[...document.querySelectorAll(arguments[0])]"
        return self.script(f"return {everything}.map(e => {expression})", selector)

    def text(self, selector):
        return "".join(self.each(selector))

    def rows(self, selector):
        return self.each(f"{selector} tbody tr", "[...e.cells].map(cell => cell.textContent)")

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def tab_to(self, name):
        for _ in range(60):
            if self.driver.switch_to.active_element.accessible_name.startswith(name):
                return
            self.press(webdriver.Keys.TAB)
        raise AssertionError(f"Tab does not reach {name}")

    @contextmanager
    def choosing(self):
        """Waits for the new list of files, which an earlier one must not pass for."""
        self.each("#chosen li", "e.dataset.earlier = 1")
        yield
        until(lambda: self.text("#chosen li:not([data-earlier])"))

    def pick(self, *paths, control="#files"):
        with self.choosing():
            self[control].send_keys("\n".join(map(str, paths)))

    def drop(self, *paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        with self.choosing():
            for kind in "dragEnter", "dragOver", "drop":
                self.devtools("Input.dispatchDragEvent", type=kind, x=150, y=150, data=data)

    def set(self, **values):
        for name, value in values.items():
            control = self[f"#{name}, [name={name}]:not([type=file])"]
            if not control.is_displayed():
                control.find_element("xpath", "ancestor::details/summary").click()
            if control.tag_name == "select":
                Select(control).select_by_visible_text(value)
            else:
                control.clear()
                control.send_keys(str(value))

    def add_sizes(self, *schemes):
        for scheme in schemes:
            self.set(other=scheme)
            self["#add"].click()

    def give_text(self, *paths):
        self["[name=text][type=file]"].send_keys("\n".join(map(str, paths)))

    def ended(self):
        until(lambda: self.text("#status").endswith("."))
        return self.text("#status")

    def run(self, ending="Done."):
        self["#run"].click()
        assert self.ended() == ending, self.text("#problems")

    def take_saved(self):
        """The bytes of the one download, once it is whole. `saved_as` then has its name."""
        endings = ".safetensors", ".gguf", ".onnx", ".tar"
        (path,) = until(lambda: [p for p in self.saved.glob("*") if p.suffix in endings])
        until(lambda: list(self.saved.iterdir()) == [path])
        content, self.saved_as = path.read_bytes(), path.name
        path.unlink()
        return content

    def download(self, button="#download"):
        self[button].click()
        return self.take_saved()

    def curl(self, folder, **variables):
        """The bytes that the page's curl line saves when it is run in the folder."""
        before = set(folder.iterdir())
        command = ["sh", "-c", self.text("#curl")]
        subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables, check=True, input=b"")
        (path,) = set(folder.iterdir()) - before
        return path.read_bytes()
