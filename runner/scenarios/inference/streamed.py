"""One generation by a server, whose tokens come as streams: one for each row of the batch."""

from collections.abc import Sequence
from itertools import pairwise

from runner.contracts.requests import Samples
from runner.contracts.scenario import Track, token_series
from runner.contracts.served import ServedSession, Streamed, prompts_of
from runner.contracts.signature import Batch
from runner.core.errors import UserError
from runner.core.records import Cost
from runner.scenarios.inference.steps import Generating, decode_cost
from runner.worker.trackers import clock

# Tokens that all come within this share of a generation's time were held back, and sent together.
_BUFFERED = 0.02
_BUFFERED_MS_PER_TOKEN = 0.05  # No model is that quick.
_TRIES = 8  # One reply may also look so because the client had no CPU meanwhile.


class StreamedStep(Generating):
    def __init__(self, session: ServedSession, batches: Sequence[Batch], new_tokens: int) -> None:
        super().__init__(session, batches, new_tokens)
        self._served, self._prompts = session, list(map(prompts_of, batches))

    def run(self) -> Samples:
        for _ in range(_TRIES):
            if samples := phases_of(self._served.stream(self._prompts[self._next], self._new_tokens), self._new_tokens):
                self.first_phase_ms = samples["prefill"][0]
                return samples
        raise UserError(
            "the server sends a reply's tokens all at once, so prefill and decode cannot be told apart; "
            "turn off the buffering of any proxy before it, or raise timing.new_tokens"
        )

    def rest(self) -> None:
        self._served.rest()

    def _costs_of(self, indices: Sequence[int], track: Track) -> dict[str, Cost]:
        """A server sets its cache aside when it starts, so a decode has the peaks of the whole generation."""

        def cost(new_tokens: int) -> Cost:
            rows = self.batch_size * len(indices)
            return track(lambda: [self._served.stream(self._prompts[index], new_tokens) for index in indices], rows)

        prefill = cost(1)
        if self._new_tokens == 1:
            return {"prefill": prefill, "generate": prefill}
        whole = cost(self._new_tokens)
        return {"prefill": prefill, "decode": decode_cost(prefill, whole), "generate": whole}


def phases_of(streamed: Streamed, new_tokens: int) -> Samples | None:
    """Cuts a generation into its phases. With one row and a token in each chunk, they part at the first chunk.

    But a first chunk may hold several tokens, and one row may decode while another is still in its prefill. So the
    speed of decoding is taken from the moment when every row has begun, and holds for all tokens but each row's first.
    None if the tokens came all at once.
    """
    rows = streamed.arrivals
    begun, ended = max(row[0][0] for row in rows), max(row[-1][0] for row in rows)
    whole_ms = clock.milliseconds(streamed.sent, ended)
    if new_tokens == 1:
        return {"prefill": [whole_ms], "generate": [whole_ms]}
    later = sum(new_tokens - max(count for came, count in row if came <= begun) for row in rows)
    later_ms = clock.milliseconds(begun, ended)
    if not later or later_ms < min(_BUFFERED * whole_ms, _BUFFERED_MS_PER_TOKEN * later / len(rows)):
        return None
    first_came, first_count = min(row[0] for row in rows)
    least_prefill_ms = clock.milliseconds(streamed.sent, first_came) / first_count
    decode_ms = min(later_ms * len(rows) * (new_tokens - 1) / later, whole_ms - least_prefill_ms)
    gaps = [
        clock.milliseconds(before, came) / (count - earlier)
        for row in rows
        for (before, earlier), (came, count) in pairwise(dict(row).items())  # Those read together share their wait.
        for _ in range(round(count) - round(earlier))
    ]
    return {
        "prefill": [whole_ms - decode_ms],
        "decode": [decode_ms],
        token_series("decode"): gaps,
        "generate": [whole_ms],
    }
