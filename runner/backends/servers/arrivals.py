"""Works out from a stream's chunks when its tokens came. A chunk may hold one token, several or none."""

from runner.backends.servers.client import Reply
from runner.contracts.served import Arrivals, RequestError


def token_count(reply: Reply, asked: int) -> int:
    """By the server's own count. Without one, chunks stand for tokens only if there are just as many as were asked."""
    count = reply.usage.get("completion_tokens")
    if count is None and reply.finish_reason == "length" and sum(bool(text) for _, text, _ in reply.chunks) == asked:
        return asked
    if not isinstance(count, int):
        raise RequestError("no_usage", "does not say in `usage` how many tokens it sent, so they cannot be counted")
    return count


def arrivals_of(reply: Reply, count: int) -> tuple[Arrivals, bool]:
    """And whether the counts are known. If not, the tokens are spread evenly over the chunks that hold text."""
    told = [(came, so_far) for came, _, so_far in reply.chunks if so_far is not None]
    if told and told[-1][1] == count and all(so_far is not None for _, text, so_far in reply.chunks if text):
        firsts: dict[int, int] = {}
        for came, so_far in told:
            firsts.setdefault(so_far, came)
        return [(came, so_far) for so_far, came in firsts.items() if so_far], True
    times = [came for came, text, _ in reply.chunks if text]
    if len(times) == count:
        return [(came, place) for place, came in enumerate(times, 1)], True
    if not reply.chunks[-1][1] and len(times) < count:  # The last tokens may have had no text.
        times.append(reply.chunks[-1][0])
    if len(times) == 1 or count == 1:
        return [(times[0], count)], count == 1
    return [(came, 1 + place * (count - 1) / (len(times) - 1)) for place, came in enumerate(times)], False
