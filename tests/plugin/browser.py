"""Opening a report in headless Chromium, offline and at a phone's viewport size."""

import os
import shutil
from functools import cached_property

CHROMIUM_PATH, CHROMEDRIVER_PATH = shutil.which("chromium"), shutil.which("chromedriver")

_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *["--no-sandbox"] * (os.geteuid() == 0),
]
_PHONE_VIEWPORT = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
_OFFLINE_CONDITIONS = {
    "offline": True,
    "latency": 0,
    "downloadThroughput": -1,
    "uploadThroughput": -1,
}
_FIND_LAYOUT_ERRORS_SCRIPT = """
const page = document.documentElement;
return [
  ...(page.scrollWidth > page.clientWidth ? [`the page is ${page.scrollWidth} pixels wide`] : []),
  ...[...document.images].filter(i => !i.naturalWidth).map(i => `no image for "${i.alt}"`),
];
"""


class Browser:
    """A Chromium session that starts on first use."""

    @cached_property
    def driver(self):
        from selenium import webdriver

        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM_PATH
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in _CHROMIUM_FLAGS:
            options.add_argument(flag)
        driver = webdriver.Chrome(options, webdriver.ChromeService(CHROMEDRIVER_PATH))
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", _PHONE_VIEWPORT)
        driver.execute_cdp_cmd("Network.enable", {})
        driver.execute_cdp_cmd("Network.emulateNetworkConditions", _OFFLINE_CONDITIONS)
        return driver

    def find_page_errors(self, directory):
        """Return console messages, broken images and horizontal overflow of the report's page."""
        self.driver.get((directory / "index.html").as_uri())
        layout_errors = self.driver.execute_script(_FIND_LAYOUT_ERRORS_SCRIPT)
        return [entry["message"] for entry in self.driver.get_log("browser")] + layout_errors

    def get_page_text(self, directory):
        self.driver.get((directory / "index.html").as_uri())
        return self.driver.execute_script("return document.body.innerText")

    def close(self):
        if "driver" in vars(self):
            self.driver.quit()
