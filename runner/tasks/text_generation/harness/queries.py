"""Turns the harness's requests into token ids, as its own transformers model does, and answers into its results."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from runner.core.errors import UserError
from runner.tasks.text_generation.prompts import dated_template

_DEFAULT_NEW_TOKENS = 256  # The harness's.


class Query(NamedTuple):
    """Either the likelihood of the last `scored` tokens, or `new_tokens` more."""

    tokens: tuple[int, ...]
    scored: int
    new_tokens: int


class QueryingModel(TemplateLM):  # type: ignore[misc]
    """`answer` gives a text for new tokens, and else the log-likelihood and whether each token was the likeliest."""

    backend, tokenizer_name = "causal", "evenbench"

    def __init__(self, tokenizer: Any, length: int, answer: Callable[[Query], Any]) -> None:
        super().__init__()
        self.tokenizer, self._length, self._answer = tokenizer, length, answer
        self.truncated = 0

    @property
    def eot_token_id(self) -> int:
        return int(self.tokenizer.eos_token_id)

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self.tokenizer.bos_token_id is None else int(self.tokenizer.bos_token_id)

    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        if add_special_tokens is None:  # A chat template writes the start token itself.
            add_special_tokens = not string.startswith(self.tokenizer.decode(self.prefix_token_id))
        return list(self.tokenizer.encode(string, add_special_tokens=add_special_tokens, verbose=False))

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        if not self.tokenizer.chat_template:
            raise UserError("the model has no chat template; use its chat version, or remove dataset.chat")
        ending = {"add_generation_prompt": add_generation_prompt, "continue_final_message": not add_generation_prompt}
        template = dated_template(self.tokenizer)
        return str(self.tokenizer.apply_chat_template(chat_history, chat_template=template, tokenize=False, **ending))

    def _loglikelihood_tokens(self, requests: list[Any], **_: object) -> list[tuple[float, bool]]:
        return [self._likelihood(context, continuation) for _, context, continuation in requests]

    def loglikelihood_rolling(self, requests: list[Any]) -> list[float]:
        sums = []
        for request in requests:
            windows = get_rolling_token_windows(self.tok_encode(request.args[0]), self.prefix_token_id, self._length, 1)
            sums.append(sum(self._likelihood(*make_disjoint_window(window))[0] for window in windows))
        return sums

    def generate_until(self, requests: list[Any]) -> list[str]:
        return [self._written(*request.args) for request in requests]

    def _likelihood(self, context: list[int], continuation: list[int]) -> tuple[float, bool]:
        if not 0 < len(continuation) <= self._length:
            raise UserError(f"the task scores a text of {len(continuation)} tokens; check it, and dataset.max_length")
        log_p, is_greedy = self._answer(
            Query(self._last(context + continuation, self._length + 1), len(continuation), 0)
        )
        return log_p, is_greedy

    def _written(self, context: str, given: dict[str, Any]) -> str:
        settings = normalize_gen_kwargs(given, _DEFAULT_NEW_TOKENS)
        if settings.get("do_sample") or settings.get("num_beams", 1) > 1 or settings.get("repetition_penalty", 1) != 1:
            raise UserError("the task samples or searches, and we generate only greedily; change its generation_kwargs")
        if (new_tokens := settings["max_gen_toks"]) >= self._length:
            raise UserError(
                f"the task's {new_tokens} new tokens leave no room in {self._length}; lower its max_gen_toks"
            )
        text: str = self._answer(Query(self._last(self.tok_encode(context), self._length - new_tokens), 0, new_tokens))
        for stop in filter(None, settings.get("until") or ()):
            text = text.partition(stop)[0]
        return text

    def _last(self, tokens: list[int], most: int) -> tuple[int, ...]:
        self.truncated += len(tokens) > most
        return tuple(tokens[-most:])
