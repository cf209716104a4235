"""Our time for llama.cpp's decode over the server's own, from the same requests."""

import statistics
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import Target, finish
from benchmarks.gguf import SMOLLM2, smollm2_gguf
from runner.backends.servers.client import Client
from runner.scenarios.inference.streamed import phases_of
from tests.support.contexts import context_for
from tests.support.decoders import session_for

PROMPT, NEW_TOKENS, REQUESTS = 32, 32, 20


def main() -> None:
    experiment = {"backend": "llama.cpp", "file": str(smollm2_gguf()), "quantization": "Q8_0"}
    timing, theirs, ours = {"sequence_length": PROMPT, "new_tokens": NEW_TOKENS}, [], []

    async def keeping_timings(client: Client, *arguments: object, plain=Client.stream) -> object:
        theirs.append((reply := await plain(client, *arguments)).last["timings"])
        return reply

    with tempfile.TemporaryDirectory() as scratch:
        context = context_for(Path(scratch), experiment, model=SMOLLM2, timing=timing)
        with closing(session_for(context)) as session:
            session.stream([[100] * PROMPT], NEW_TOKENS)
            with patch.object(Client, "stream", keeping_timings):
                for first in range(1000, 1000 * (REQUESTS + 1), 1000):
                    ours.append(phases_of(session.stream([list(range(first, first + PROMPT))], NEW_TOKENS), NEW_TOKENS))
    targets = []
    # Its `predicted_ms` leaves out the first token, as our decode does.
    for phase, name in (("decode", "predicted_ms"), ("prefill", "prompt_ms")):
        mine, own = statistics.fmean(each[phase][0] for each in ours), statistics.fmean(each[name] for each in theirs)
        targets.append(Target(f"{phase}: {mine:.1f} / {own:.1f} ms, % apart", 100 * abs(mine / own - 1), "<=", 5))
    finish(*targets)


if __name__ == "__main__":
    main()
