"""A server in OpenAI's protocol whose times and faults are scripted. A token is a byte, as for the tiny decoders.

Usage: scripted_server.py PORT SCRIPT, where SCRIPT is the fields of `Script` as JSON. It imports nothing of ours.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Script:
    ttft_ms: float = 0  # From when a request gets its slot.
    tpot_ms: float = 0
    slots: int = 0  # Requests that it works on at once; 0 for any number.
    tokens_per_chunk: int = 1
    opens_empty: bool = False  # A chunk without text comes at once, as a chat's role does.
    reasons: str = ""  # The field in which a chat sends the first half of its tokens.
    buffers: bool = False
    counts: bool = True  # Whether it sends `usage`.
    ends_after: int = 0  # It does not honour `ignore_eos`, and ends after so many tokens.
    reads_at_most: int | None = None  # It cuts a prompt to so many tokens.
    refuses: list = field(default_factory=list)  # `ids`, or fields of a request.
    caches: bool = False  # It skips the prefill of what an earlier prompt began with.
    admits_cache: bool = True
    batching_changes: bool = False  # An odd prompt gets another answer beside other requests.
    words_per_token: bool = False  # Another vocabulary, whose tokens are words.
    models: list = field(default_factory=lambda: ["scripted"])
    key: str = ""
    fault: str = ""  # An HTTP status, or one of those in `_stream`.
    fault_after: int = 0  # So many requests go well.
    fault_every: int = 1
    stall_s: float = 0  # All work stops for so long, when request `fault_after` comes.
    leaves_child: str = ""  # It starts a process in a session of its own, and writes its id to this file.


class Server:
    def __init__(self, script):
        self.script, self.seen, self.prompts = script, [], set()
        self.slots = asyncio.Semaphore(script.slots) if script.slots else nullcontext()
        self.active, self.stalled_until = 0, 0.0

    def app(self):
        app = web.Application(middlewares=[self.check_key])
        app.add_routes([web.get("/v1/models", self.models), web.get("/seen", self.tell_seen)])
        app.add_routes([web.post(f"/v1/{path}", self.answer) for path in ("completions", "chat/completions")])
        app.add_routes([web.post("/v1/embeddings", self.embed)])
        return app

    @web.middleware
    async def check_key(self, request, handler):
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.script.key and given != self.script.key and request.path != "/seen":
            return web.json_response({"error": {"message": f"Incorrect API key provided: {given}"}}, status=401)
        return await handler(request)

    async def models(self, _):
        return web.json_response({"data": [{"id": name, "owned_by": "tests"} for name in self.script.models]})

    async def tell_seen(self, _):
        return web.json_response(self.seen)

    async def embed(self, request):
        self.seen.append({"body": (body := await request.json()), "came": time.monotonic()})
        async with self.slots:
            await self.wait_until(time.monotonic() + self.script.ttft_ms / 1000)
        return web.json_response({"data": [{"embedding": [0.5, 1]}], "usage": {"prompt_tokens": len(body["input"])}})

    async def answer(self, request):
        script, came, body = self.script, time.monotonic(), await request.json()
        is_ids = isinstance(body.get("prompt"), list)
        if (is_ids and "ids" in script.refuses) or set(body) & set(script.refuses):
            return web.json_response({"detail": "Unexpected fields"}, status=422)
        beyond = len(self.seen) - script.fault_after
        self.seen.append(record := {"body": body, "came": came})
        if beyond == 0:
            self.stalled_until = came + script.stall_s
        fault = script.fault if beyond >= 0 and beyond % script.fault_every == 0 else ""
        if fault.isdigit():
            return web.json_response({"error": {"message": "scripted"}}, status=int(fault))
        if not body.get("stream"):
            return web.json_response({"choices": [{"text": "a", "logprobs": None, "finish_reason": "length"}]})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionError):
            if script.opens_empty:
                await response.write(self.chunk(body, ""))
            async with self.slots:
                self.active += 1
                try:
                    await self._stream(response, body, record, fault)
                finally:
                    self.active -= 1
        return response

    async def _stream(self, response, body, record, fault):
        script, start, held = self.script, time.monotonic(), b""
        prompt = self.tokens_of(body)[: script.reads_at_most]
        count = min(body["max_tokens"], script.ends_after or 10**9)
        cached = max((len(os.path.commonprefix([prompt, other])) for other in self.prompts), default=0)  # noqa: RUF071
        if script.caches:
            self.prompts.add(prompt)
        first = start + script.ttft_ms / 1000 * (1 - cached / len(prompt))
        letter = "b" if script.batching_changes and self.active > 1 and sum(prompt) % 2 else "a"
        for done in range(0, count, script.tokens_per_chunk):
            size = min(script.tokens_per_chunk, count - done)
            first += await self.wait_until(first + (done + size - 1) * script.tpot_ms / 1000)
            record["last"] = time.monotonic()
            record.setdefault("first", record["last"])
            held += self.chunk(body, letter * size, reasoning=done < count // 2)
            if not script.buffers:
                await response.write(held)
                held = b""
            if fault:
                return await self.fail(response, fault)
        held += self.chunk(body, "", "length" if count == body["max_tokens"] else "stop")
        usage = {"prompt_tokens": len(prompt), "completion_tokens": count}
        usage |= {"prompt_tokens_details": {"cached_tokens": cached}} if script.admits_cache else {}
        held += event({"choices": [], "usage": usage}) if script.counts else b""
        return await response.write(held + b"data: [DONE]\n\n")

    async def fail(self, response, fault):
        print(f"scripted fault: {fault}", flush=True)
        if fault == "die":
            os._exit(7)
        await response.write({"broken": b"data: {oops\n\n", "error": event({"error": "scripted"})}.get(fault, b""))
        while fault in ("hang", "pings", "endless"):
            await response.write(
                {"pings": b": ping\n\n", "endless": event({"choices": [{"text": "a"}]}) * 500}.get(fault, b"")
            )
            await asyncio.sleep(0.001 if fault == "endless" else 0.05)

    async def wait_until(self, moment):
        """Returns by how much a stall has put it off."""
        while (now := time.monotonic()) < max(moment, self.stalled_until):
            await asyncio.sleep(max(moment, self.stalled_until) - now)
        return max(0, self.stalled_until - moment)

    def tokens_of(self, body):
        prompt = body["messages"][-1]["content"] if "messages" in body else body["prompt"]
        if isinstance(prompt, list):
            return tuple(prompt)
        return tuple(map(len, prompt.split()) if self.script.words_per_token else prompt.encode())

    def chunk(self, body, text, finish_reason=None, *, reasoning=False):
        name = self.script.reasons if reasoning and self.script.reasons else "content"
        content = {"delta": {"role": "assistant", name: text or None}} if "messages" in body else {"text": text}
        return event({"choices": [{"index": 0, **content, "finish_reason": finish_reason}]})


def event(data):
    return b"data: " + json.dumps(data).encode() + b"\n\n"


if __name__ == "__main__":
    given = Script(**json.loads(sys.argv[2]))
    if given.leaves_child:
        with open(given.leaves_child, "a") as file:  # noqa: PTH123
            print(os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid, file=file)
    web.run_app(Server(given).app(), host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None)
