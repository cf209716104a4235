"""Finds out how a server takes a prompt, and whether it reads our token ids as the model's tokenizer does."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from runner.backends.servers.client import Json, Reply
from runner.backends.servers.profile import Profile
from runner.contracts.context import Context
from runner.contracts.served import RequestError, Tokens
from runner.core.errors import UserError
from runner.core.records import Notice
from runner.spec.features import TASKS

Api = Literal["complete", "chat", "embed"]

_PROBE = "Kayaking, in 1987: «naïve» zebras_jumped 東京 unquestionably."
_REFUSALS = (400, 422, 500)  # What servers answer to a field or a kind of prompt that they do not know.
_LEAST_READ = 0.75  # A text is cut into other tokens than it was made from, but not into so many fewer.


@dataclass(frozen=True)
class Prompting:
    profile: Profile
    tokenizer: Any
    takes_ids: bool
    takes_ignore_eos: bool
    chats: bool = False

    def sent(self, prompt: Tokens) -> Tokens | str:
        return prompt if self.takes_ids else str(self.tokenizer.decode(prompt, skip_special_tokens=False))

    def body(self, prompt: Tokens, new_tokens: int, *, exact: bool) -> Json:
        """With `exact`, the end token does not stop it."""
        sent = self.sent(prompt)
        asked = {"messages": [{"role": "user", "content": sent}]} if self.chats else {"prompt": sent}
        ignoring = {"ignore_eos": True} if exact and self.takes_ignore_eos else {}
        return self.profile.request(new_tokens) | asked | ignoring

    async def complete(self, prompt: Tokens, new_tokens: int, *, exact: bool) -> Reply:
        body, profile = self.body(prompt, new_tokens, exact=exact), self.profile
        reply = await profile.client.stream("chat/completions" if self.chats else "completions", body, profile.count_in)
        read = reply.usage.get("prompt_tokens") or len(prompt)
        if read != len(prompt) if self.takes_ids else self.chats and read < _LEAST_READ * len(prompt):
            raise RequestError(
                "other_prompt", f"read {read} tokens of a prompt of {len(prompt)}; check its context size"
            )
        return reply

    async def embed(self, prompt: Tokens) -> Json:
        """Returns its usage."""
        body = {"model": self.profile.listing["id"], "input": self.sent(prompt)}
        reply = await self.profile.client.call("embeddings", body)
        match reply:
            case {"data": [{"embedding": [float() | int(), *_]}]}:
                return reply.get("usage") or {}
        raise RequestError("broken", "sent no embedding")

    def notices(self) -> Iterator[Notice]:
        if not (self.takes_ids or self.chats):
            message = "the server takes no token ids, so it got texts, which it may have cut into other tokens"
            yield Notice(code="prompt_as_text", message=message, remedy="Compare its figures with care.")


async def negotiate(profile: Profile, tokenizer: Any, room: int, model: str, api: Api) -> Prompting:
    """`room` is the most tokens that a prompt may have. `model` is the tokenizer's, for a message."""
    probe, refusals = tokenizer.encode(_PROBE, add_special_tokens=False).ids, []
    meant = None
    with suppress(RequestError):  # A gateway may pass on only OpenAI's own paths.
        meant = await profile.text_of(probe)
    if meant is not None and meant.split() != tokenizer.decode(probe).split():
        raise UserError(_other_tokenizer(model))
    for takes_ids, takes_ignore_eos in product((False,) if api == "chat" else (True, False), (True, False)):
        prompting = Prompting(profile, tokenizer, takes_ids, takes_ignore_eos, chats=api == "chat")
        try:
            await (prompting.embed(probe[:room]) if api == "embed" else prompting.complete(probe[:room], 1, exact=True))
        except RequestError as error:
            if error.status not in _REFUSALS and error.kind != "other_prompt":
                raise
            refusals.append(error)
            continue
        if takes_ids and meant is None and api == "complete":
            await _compare_counts(profile, tokenizer, tokenizer.decode(probe[: max(1, room - 1)]), model)
        return prompting
    raise refusals[0]


async def _compare_counts(profile: Profile, tokenizer: Any, text: str, model: str) -> None:
    """Where a server cannot be asked what ids mean: another vocabulary seldom cuts a text into as many tokens."""
    reply = await profile.client.stream("completions", profile.request(1) | {"prompt": text}, profile.count_in)
    ours = [len(tokenizer.encode(text, add_special_tokens=special)) for special in (False, True)]
    if reply.usage.get("prompt_tokens") not in (None, *ours, ours[0] + 1):
        raise UserError(_other_tokenizer(model))


def _other_tokenizer(model: str) -> str:
    return (
        f"the server's model has another vocabulary than {model}, whose token ids it would get; give this experiment "
        "the `model` that the server has, or remove the spec's `model` and give each experiment its own"
    )


def api_of(context: Context) -> Api:
    if not TASKS[context.model.task].generates:
        return "embed"
    return "chat" if context.job.serving and context.job.serving.chat else "complete"
