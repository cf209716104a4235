"""Fixtures that tests of every part share."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import runner.worker  # noqa: F401 - turns the libraries' telemetry off before any test imports them

ROOT = Path(__file__).parent.parent
pytest_plugins = [
    "tests.support.browser",
    "tests.support.clock",
    "tests.support.cluster",
    "tests.support.decoders",
    "tests.support.docker",
    "tests.support.hub_server",
    "tests.support.models",
    "tests.support.nvml",
    "tests.support.questions",
    "tests.support.servers",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# These run whole commands, and take a minute or so. Begun last, one would leave the other processes idle.
SLOWEST = ("faults/", "cli/test_run", "cli/test_tune", "cluster/", "release/", "launchers/", "scenarios/", "machine/")


def pytest_collection_modifyitems(items):
    def rank(item):
        return next((rank for rank, start in enumerate(SLOWEST) if item.nodeid.startswith(f"tests/{start}")), 99)

    items.sort(key=rank)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests share one cache, but never the user's, and do not queue behind the user's runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNNER_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RUNNER_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("RUNNER_KEEP_DISTURBED", "1")  # Tests run side by side, and so disturb each other.
        patch.setenv("COLUMNS", "1000")  # So that no phrase that a test looks for is wrapped.
        patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        yield


@pytest.fixture(scope="module", autouse=True)
def signal_handlers_restored():
    """A command that a test calls in this process installs its own."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def data():
    """The folder of public datasets, which may not be shipped with the project."""
    folder = Path(os.environ.get("RUNNER_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"no test data at {folder}; set RUNNER_TEST_DATA")
    return folder
