"""Takes the README's picture of the HTML page: `python -m docs.picture RESULTS [docs/report.png]`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.browser import open_browser

WIDTH = 1340


def main(results: str, picture: str = "docs/report.png") -> None:
    with tempfile.TemporaryDirectory() as folder, open_browser() as browser:
        page = Path(folder, "report.html")
        subprocess.run([sys.executable, "-m", "runner", "leaderboard", results, "--output", page], check=True)
        screen = {"width": WIDTH, "height": 3000, "deviceScaleFactor": 1.5, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get(page.as_uri())
        table = browser.find_element("id", "all").rect
        screen["height"] = round(table["y"] + table["height"]) + 12
        browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.save_screenshot(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
