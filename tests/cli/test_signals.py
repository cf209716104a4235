import subprocess
import sys

import pytest

from runner.cli.signals import interruptible

# In a process of its own: the libraries that other tests load may leave this one unable to handle a signal.
WRAPPED = """
import signal
from runner.cli.signals import interruptible, treat_termination_as_interruption

treat_termination_as_interruption()
with interruptible():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        raise RuntimeError("wrapped") from None
"""


def test_an_interruption_that_a_library_wraps_is_still_one():
    done = subprocess.run([sys.executable, "-c", WRAPPED], capture_output=True, text=True)
    assert "RuntimeError: wrapped" in done.stderr
    assert done.stderr.endswith("\nKeyboardInterrupt\n")


def test_another_error_stays_what_it_is():
    with pytest.raises(RuntimeError), interruptible():
        raise RuntimeError
