"""A server that answers: its client, its profile, and what a failed request means."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from runner.backends.servers.client import Client, Json
from runner.backends.servers.llama_profile import LlamaProfile
from runner.backends.servers.options import Engine
from runner.backends.servers.process import ServerProcess
from runner.backends.servers.profile import Profile
from runner.backends.servers.vllm_profile import VllmProfile
from runner.contracts.requests import Load
from runner.contracts.served import RequestError
from runner.core.errors import HungError, UserError
from runner.core.event_loop import punctual_runner

T = TypeVar("T")

_PROFILES = {profile.owner: profile for profile in (LlamaProfile, VllmProfile)}
_REQUEST_S = 600
# Of a stage's `timeout`. We must give up before the host does, which would know nothing of the server's log.
_STARTING_SHARE, _REQUEST_SHARE = 0.8, 0.5
_POLL_S = 0.01


class Connection:
    """Making one waits until the server is ready. It owns the `process`, if we started one."""

    def __init__(
        self,
        options: Engine,
        url: str,
        *,
        process: ServerProcess | None = None,
        key: str | None = None,
        model: str | None = None,
    ) -> None:
        self.process, self._options, self._url, self._loop = process, options, url, punctual_runner()
        patience_s = _REQUEST_SHARE * options.timeout if options.timeout else _REQUEST_S
        self.client = self._loop.run(_new_client(url, patience_s, key))
        try:
            listing = _choose(self._wait_until_ready(process) if process else self.ask(self._models(model)), model)
        except BaseException:
            self.close()
            raise
        kind = _PROFILES.get(str(listing.get("owned_by")), Profile)
        self.profile = kind(self.client, listing, prompt_cache=options.prompt_cache)

    def ask(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._loop.run(work)
        except RequestError as error:
            raise self.failure(error) from None

    def failure(self, error: RequestError) -> Exception:
        hung = error.kind == "timeout"
        what = f"{error}; if it needs longer, raise `timeout`" if hung else str(error)
        if self.process:
            return self.process.failure(what, hung=hung)
        secret = self._options.service().secret
        fix = dict.fromkeys((401, 403), f"; set {secret} to its key" if secret else "; name its key in `api_key_env`")
        fix[404] = "; check `url` and `served_model`, and that it offers this path"
        return (HungError if hung else UserError)(f"the server at {self._url} {what}{fix.get(error.status or 0, '')}")

    def version(self) -> str | None:
        with suppress(RequestError):  # A gateway may pass on only OpenAI's own paths.
            return self._loop.run(self.profile.version())
        return None

    def close(self) -> None:
        self._loop.run(self.client.close())
        self._loop.close()
        if self.process:
            self.process.stop()

    async def _models(self, named: str | None = None) -> list[Json]:
        try:
            listed = (await self.client.call("models")).get("data")
        except RequestError as error:
            if error.status != 404 or not (named or self.process):
                raise
            return [{"id": named or "model"}]
        return [each for each in listed if isinstance(each, dict) and "id" in each] if isinstance(listed, list) else []

    def _wait_until_ready(self, process: ServerProcess) -> list[Json]:
        limit_s, start = _STARTING_SHARE * (self._options.timeout or Load.deadline_s), time.monotonic()
        port, state = urlsplit(self._url).port or 0, "did not listen on its port"
        while (spent_s := time.monotonic() - start) < limit_s:
            if process.has_ended:
                raise process.failure("did not start")
            if process.listens_on(port):
                try:
                    if models := self._loop.run(asyncio.wait_for(self._ready_models(), limit_s - spent_s)):
                        return models
                    state = "listed no model"
                except (RequestError, TimeoutError) as error:
                    state = str(error) or "did not answer"
            time.sleep(max(_POLL_S, spent_s / 100))  # So the load time is right to 1%, and polling takes little.
        what = f"was not ready after {limit_s:g} s, as it {state}; if it needs longer, raise `timeout`"
        raise process.failure(what, hung=True)

    async def _ready_models(self) -> list[Json]:
        """Some list their model while they still load it, and say so only under /health."""
        try:
            await self.client.call("/health")
        except RequestError as error:
            if error.status == 503:
                raise
        return (await self._models())[:1]


async def _new_client(url: str, patience_s: float, key: str | None) -> Client:
    return Client(url, patience_s, key)


def _choose(models: list[Json], named: str | None) -> Json:
    """Some servers answer to any name with the model that they have."""
    chosen = [each for each in models if named in (None, each["id"], *(each.get("aliases") or ()))]
    if len(chosen) != 1:
        names = ", ".join(str(each["id"]) for each in models[:10]) or "none"
        lacking = f"has no model `{named}`" if named else f"has {len(models)} models"
        raise UserError(f"the server {lacking}; set `served_model` to one of those that it lists: {names}")
    return chosen[0]
