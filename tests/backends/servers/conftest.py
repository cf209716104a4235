from contextlib import ExitStack, closing

import pytest

from tests.support.contexts import context_for
from tests.support.decoders import session_for


@pytest.fixture
def events():
    return []


@pytest.fixture
def warnings(events):
    return lambda: {event.notice.code for event in events if event.kind == "notice"}


@pytest.fixture
def open_session(tmp_path, tiny_chat, events):
    """Call it with an experiment. The session holds prompts of 64 tokens and 16 more."""
    with ExitStack() as sessions:

        def open_(experiment, model=tiny_chat, **timing):
            timing = {"sequence_length": 64, "new_tokens": 16} | timing
            context = context_for(tmp_path, experiment, events=events, model=model and str(model), timing=timing)
            return sessions.enter_context(closing(session_for(context)))

        yield open_
