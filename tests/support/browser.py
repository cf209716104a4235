"""A headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


def find_browser():
    """The paths of the browser and its driver, if both are installed. Selenium would otherwise download them."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    driver = shutil.which("chromedriver")
    return (browser, driver) if browser and driver else None


@contextmanager
def open_browser(width=1340, height=1000):
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    options = webdriver.ChromeOptions()
    options.binary_location, driver = find_browser()
    for flag in [*_FLAGS.split(), f"window-size={width},{height}", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture(scope="module")
def browser():
    if not find_browser():
        needed = os.environ.get("RUNNER_REQUIRE_BROWSER") == "1"
        (pytest.fail if needed else pytest.skip)("needs chromium and chromedriver")
    with open_browser() as opened:
        yield opened
