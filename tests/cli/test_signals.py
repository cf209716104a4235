import signal

import pytest

from runner.cli.signals import interruptible, treat_termination_as_interruption


@pytest.fixture(autouse=True)
def handlers_restored():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    treat_termination_as_interruption()
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def test_an_interruption_that_a_library_wraps_is_still_one():
    with pytest.raises(KeyboardInterrupt), interruptible():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise RuntimeError("wrapped") from None


def test_another_error_stays_what_it_is():
    with pytest.raises(RuntimeError), interruptible():
        raise RuntimeError
