"""The base install outside the checkout, from a wheel and from a git URL: its size, and its main job under Docker."""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from benchmarks.common import ROOT, Target, finish

RELEASE = "5f0944b"
COMMANDS = (
    "run bert-ort --launcher docker --set dataset.limit=50 --set timing.seconds=0.5 --only pytorch --only ort-int8",
    "explain results/bert-ort --only ort-int8",
    "leaderboard --output report.html",
    "compare results results",
    "push shared",
    "check operators",
)


def installed(home: Path, requirement: str) -> float:
    """The environment's MB, with pip."""
    venv.create(home, with_pip=True)
    pinned = ["--constraint", ROOT / "requirements/constraints.txt"]
    subprocess.run([home / "bin/pip", "install", "--quiet", *pinned, requirement], check=True)
    return sum(file.lstat().st_size for file in (home / "lib").rglob("*")) / 1e6


def failures(home: Path) -> int:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    runs = (subprocess.run([home / "bin/runner", *each.split()], cwd=home, env=environment) for each in COMMANDS)
    return sum(bool(done.returncode) for done in runs)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), f"git+{ROOT.resolve().as_uri()}"
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
        size = installed(folder / "wheel", str(next(folder.glob("*.whl"))))
        installed(folder / "git", url)
        released = installed(folder / "released", f"{url}@{RELEASE}")
        finish(
            Target(f"{size:.0f} MB over the {released:.0f} MB of 0.1.0", size / released, "<", 1),
            *(Target(f"commands that fail, from {each}", failures(folder / each), "<", 1) for each in ("wheel", "git")),
        )


if __name__ == "__main__":
    main()
