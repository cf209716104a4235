"""The HTTP client of all engines. It notes when each chunk comes, and bounds every reply in time and size."""

import errno
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx2

from runner.backends.servers.options import THIS_MACHINE
from runner.contracts.served import UNTIL_DUE, RequestError
from runner.worker.trackers import clock

Json = dict[str, Any]

_MOST_JSON_BYTES = 64 * 10**6  # Holds the log-probabilities of a whole vocabulary.
# A stream may have so many bytes, and so many more for each token. llama.cpp's chunks have about 500.
_STREAM_BYTES, _BYTES_PER_TOKEN = 10**6, 4000
_QUOTED_CHARACTERS = 300
_KEEP_ALIVE_S = 2  # Less than any server's, so that no request goes into a connection that it has closed.
_EVENTS = "text/event-stream"


@dataclass
class Reply:
    """A whole stream. Times are nanoseconds of the one clock."""

    sent: int = 0  # Once there was a connection.
    # For each chunk with a choice: when it came, its text, and the tokens so far if it tells them.
    chunks: list[tuple[int, str, int | None]] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Json = field(default_factory=dict)
    last: Json = field(default_factory=dict)  # The last chunk.

    @property
    def text(self) -> str:
        return "".join(text for _, text, _ in self.chunks)

    @property
    def cached_tokens(self) -> int:
        return (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0


class Client:
    """Make it in a running event loop. `url` ends in /v1, and a path that starts with / lies beside that."""

    def __init__(self, url: str, patience_s: float, key: str | None = None) -> None:
        self.patience_s, self._url, self._key = patience_s, url, key
        tracing, parts = aiohttp.TraceConfig(), urlsplit(url)
        tracing.on_request_headers_sent.append(_note_sent)
        tracing.on_connection_create_end.append(_hold)
        tracing.on_connection_reuseconn.append(_hold)
        # An idle connection holds one of llama-server's threads, so only those that cost a handshake are kept.
        reuse: Json = {"keepalive_timeout": _KEEP_ALIVE_S} if parts.scheme == "https" else {"force_close": True}
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, **reuse),  # A request that waited for a connection would be late.
            headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            trust_env=parts.hostname not in THIS_MACHINE,
            trace_configs=[tracing],
        )

    async def close(self) -> None:
        await self._http.close()

    async def call(self, path: str, body: Json | None = None) -> Json:
        """A GET, or with a body a POST, whose reply is one JSON object."""
        with self._explained():
            async with self._request(path, body, Reply()) as response:
                await self._require_success(response)
                return self._parsed(b"".join([part async for part in _at_most(response, _MOST_JSON_BYTES)]))

    async def stream(self, path: str, body: Json, count_in: Callable[[Json], int | None]) -> Reply:
        """`count_in` finds in a chunk how many tokens there are so far."""
        reply, came = Reply(), 0

        async def parts(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
            nonlocal came
            async for part in _at_most(response, _STREAM_BYTES + _BYTES_PER_TOKEN * body["max_tokens"]):
                came = clock.now()
                yield part

        with self._explained():
            async with self._request(path, body, reply) as response:
                await self._require_success(response)
                if response.content_type != _EVENTS:
                    raise RequestError("broken", f"sent {response.content_type} in place of a stream of events")
                # aiohttp is far quicker with many connections, and httpx2 has the reader of events that it lacks.
                source = httpx2.Response(200, headers={"content-type": _EVENTS}, content=parts(response), request=_ANY)
                async for event in httpx2.EventSource(source):
                    if event.data == "[DONE]":
                        break
                    if event.data:
                        _add(reply, self._parsed(event.data), came, count_in)
        if not reply.finish_reason:
            raise RequestError("cut", f"cut its stream after {len(reply.chunks)} chunk(s)")
        if reply.finish_reason in ("abort", "error"):
            raise RequestError("cut", f"ended its stream with the reason `{reply.finish_reason}`")
        return reply

    def _request(self, path: str, body: Json | None, reply: Reply) -> Any:
        url = self._url.removesuffix("/v1") + path if path.startswith("/") else f"{self._url}/{path}"
        timeout = aiohttp.ClientTimeout(total=self.patience_s, ceil_threshold=float("inf"))
        method = "GET" if body is None else "POST"
        return self._http.request(
            method, url, json=body, timeout=timeout, allow_redirects=False, trace_request_ctx={"reply": reply}
        )

    async def _require_success(self, response: aiohttp.ClientResponse) -> None:
        if (status := response.status) != 200:
            said = self._quoted(await response.content.read(_STREAM_BYTES))
            raise RequestError(f"http_{status}", f"answered {response.url.path} with HTTP {status}: {said}", status)

    def _parsed(self, content: str | bytes) -> Json:
        try:
            parsed = json.loads(content)
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise RequestError("broken", f"sent what is no JSON object: {self._quoted(content)}")
        if parsed.get("error") or parsed.get("object") == "error":
            raise RequestError("error_event", f"sent an error: {self._quoted(content)}")
        return parsed

    def _quoted(self, content: str | bytes) -> str:
        """Some servers repeat a key that they reject."""
        text = content if isinstance(content, str) else content.decode(errors="replace")
        return " ".join((text.replace(self._key, "(the key)") if self._key else text).split())[:_QUOTED_CHARACTERS]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """No error is chained, as aiohttp's show the request's headers."""
        try:
            yield
        except TimeoutError:
            raise RequestError("timeout", f"did not finish a reply within {self.patience_s:g} s") from None
        except aiohttp.ClientConnectorError as error:
            kind = "client" if error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL) else "connection"
            raise RequestError(kind, f"cannot be reached ({error.os_error.strerror or error})") from None
        except aiohttp.ClientError as error:
            raise RequestError("cut", f"cut its reply ({type(error).__name__})") from None
        except httpx2.SSEError:
            raise RequestError("endless", "sent an event without an end") from None
        except (TypeError, AttributeError, LookupError) as error:
            raise RequestError("broken", f"sent what is not OpenAI's protocol ({type(error).__name__})") from None


_ANY = httpx2.Request("POST", "/")  # Its reader wants a request, for its errors to name.


def _add(reply: Reply, chunk: Json, came: int, count_in: Callable[[Json], int | None]) -> None:
    reply.last, reply.usage = chunk, chunk.get("usage") or reply.usage
    if choices := chunk.get("choices"):
        choice = choices[0]
        if delta := choice.get("delta"):
            text = (delta.get("reasoning") or delta.get("reasoning_content") or "") + (delta.get("content") or "")
        else:
            text = "" + (choice.get("text") or "")
        reply.chunks.append((came, text, count_in(chunk)))
        reply.finish_reason = choice.get("finish_reason") or reply.finish_reason


async def _at_most(response: aiohttp.ClientResponse, most_bytes: int) -> AsyncIterator[bytes]:
    left = most_bytes
    async for part in response.content.iter_any():
        if (left := left - len(part)) < 0:
            raise RequestError("endless", f"sent more than {most_bytes:,} bytes in one reply")
        yield part


async def _note_sent(_session: object, trace: SimpleNamespace, _event: object) -> None:
    trace.trace_request_ctx["reply"].sent = clock.now()


async def _hold(*_: object) -> None:
    if until_due := UNTIL_DUE.get():
        await until_due()
