"""`fake_clock`: the worker's clock, standing still until a test moves it."""

import pytest

from runner.worker.trackers import clock


class FakeClock:
    def __init__(self):
        self.nanoseconds = 0

    def advance(self, milliseconds):
        self.nanoseconds += round(milliseconds * 10**6)


@pytest.fixture
def fake_clock(monkeypatch):
    fake = FakeClock()
    monkeypatch.setattr(clock, "now", lambda: fake.nanoseconds)
    return fake
