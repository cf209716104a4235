"""Turns a row into the text and the tokens that a language model is asked."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from runner.core.errors import UserError
from runner.core.records import Notice
from runner.data.columns import SAMPLE_ROWS, TEXT, Role, is_prose
from runner.data.rows import Rows
from runner.data.table import Row, listing
from runner.data.values import is_missing, parse_literal
from runner.spec.dataset import Dataset
from runner.spec.prompts import template_parts
from runner.tasks.common.tokenizer import TextTokenizer

Message = dict[str, str]
Question = str | list[Message]

BETWEEN_SHOTS = "\n\n"
UNSPLIT = "(?!)"  # For `as_list`: a plain text is one item, whatever spaces or commas it holds.
# Some chat templates write today's date, which would change the tokens from day to day.
_TODAY, _FIXED_DAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""), datetime(2025, 1, 1)
_ASKING = ("prompt", "question", "messages", "conversation", "instruction", *TEXT.also_called)
_QUESTION = Role("text", _ASKING, is_prose)


class QuestionReader:
    """Reads `dataset.prompt`. Its `roles` and `further` columns are those to open the rows with."""

    def __init__(self, dataset: Dataset) -> None:
        self._parts = template_parts(dataset.prompt or "")
        names = [name for _, name in self._parts if name]
        if dataset.prompt and not names:
            names = [dataset.prompt.strip()]
            self._parts = [("", names[0])]
        self.further = {_role(name): name for name in names}
        self.roles: tuple[Role, ...] = () if names else (_QUESTION,)

    def read(self, rows: Rows, row: Row) -> Question:
        """Empty if the row has nothing to ask."""
        keys = list(self.further) or [_QUESTION.name]
        is_bare = len(keys) == 1 and not any(text for text, _ in self._parts)
        if is_bare and (messages := _messages(row[keys[0]])) is not None:
            return messages
        cells = {key: cell_text(rows, row[key]) for key in keys}
        if is_bare or not any(cells.values()):
            return cells[keys[0]]
        return "".join(text + (cells[_role(name)] if name else "") for text, name in self._parts)


class Prompter:
    """Puts the shots, and the chat template if it is wanted, around each question."""

    def __init__(
        self, dataset: Dataset, tokenizer: TextTokenizer, shots: Sequence[tuple[Question, str]], *, has_messages: bool
    ) -> None:
        if has_messages and dataset.chat is False:
            raise UserError("the data holds chat messages, which only a chat template can put; remove dataset.chat")
        self.is_chat = bool(dataset.chat or dataset.system or has_messages)
        if self.is_chat and not tokenizer.loaded.chat_template:
            raise UserError(
                "the model has no chat template; use its chat version, or a plain dataset.prompt without chat or system"
            )
        self._tokenizer, self._system, self._shots = tokenizer, dataset.system, shots
        # A chat template writes its own. The tokenizer's end token, if it adds one, must not follow a prompt.
        self.start: list[int] = [] if self.is_chat else tokenizer.ids("a")[: tokenizer.count_start_tokens()]

    def text(self, question: Question) -> str:
        if self.is_chat:
            return self._chat(_as_messages(question))
        if not isinstance(question, str):
            raise ValueError("it holds chat messages, and the first rows do not; set dataset.chat = true")
        return "".join(f"{asked} {answer}{BETWEEN_SHOTS}" for asked, answer in self._shots) + question

    def ids(self, text: str) -> list[int]:
        return self.start + self._tokenizer.ids(text, add_special_tokens=False)

    def fitted(self, ids: list[int], length: int) -> list[int]:
        """A prompt that is too long keeps its start tokens and its end."""
        is_started = self.is_chat and ids[0] == self._tokenizer.loaded.bos_token_id
        start = ids[:1] if is_started else self.start
        return ids if len(ids) <= length else start + ids[len(ids) - length + len(start) :]

    def _chat(self, asked: list[Message]) -> str:
        from jinja2 import TemplateError

        system = [{"role": "system", "content": self._system}] if self._system else []
        if asked[0]["role"] == "system":
            if system:
                raise ValueError("it has a system message of its own; remove dataset.system")
            system, asked = asked[:1], asked[1:]
        shots = []
        for question, answer in self._shots:
            shots += [message for message in _as_messages(question) if message["role"] != "system"]
            shots.append({"role": "assistant", "content": answer})
        loaded, messages = self._tokenizer.loaded, [*system, *shots, *asked]
        template = dated_template(loaded)
        # A template that opened a reasoning would have a choice scored in that place.
        settings = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        try:
            return str(loaded.apply_chat_template(messages, chat_template=template, **settings))
        except TemplateError as error:
            raise ValueError(f"the model's chat template refuses its messages ({error}); change them") from error


def dated_template(tokenizer: Any) -> str:
    """Its chat template, with a fixed day for today."""
    return _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), tokenizer.get_chat_template())


def shown(question: Question) -> str:
    """The same for every model, so that two with different chat templates are still paired."""
    return question if isinstance(question, str) else "\n".join(f"{one['role']}: {one['content']}" for one in question)


def unused_prose(rows: Rows) -> Notice | None:
    """A warning, if the question may need another column, such as its passage."""
    first, used = list(islice(rows.table.rows(), SAMPLE_ROWS)), rows.columns.values()
    cells = {name: [row[name] for row in first if not is_missing(row.get(name))] for name in rows.table.columns}
    if not (names := [name for name in cells if name not in used and is_prose(cells[name])]):
        return None
    message = f"the model is asked `{rows.columns[_QUESTION.name]}` alone, and not the text in {listing(names)}"
    return Notice(code="unused_text", message=message, remedy="Set dataset.prompt, with each column that it needs.")


def cell_text(rows: Rows, cell: Any) -> str:
    """The kind of line ending is no part of a question or an answer."""
    return rows.text(cell).replace("\r\n", "\n")


def _role(column: str) -> str:
    return f"prompt {{{column}}}"


def _as_messages(question: Question) -> list[Message]:
    return [{"role": "user", "content": question}] if isinstance(question, str) else question


def _messages(cell: Any) -> list[Message] | None:
    """None for a plain text. A last message of the assistant is left out, as the model is to write that one."""
    if isinstance(cell, str) and "".join(cell[:40].split()).startswith(('[{"', "[{'")):
        cell = parse_literal(cell.strip())
    elif not isinstance(cell, list):
        return None
    if not (isinstance(cell, list) and all(map(_is_message, cell))):
        raise ValueError('messages must be a list of objects such as {"role": "user", "content": "..."}; convert them')
    messages = [{"role": one["role"].strip().lower(), "content": one["content"].replace("\r\n", "\n")} for one in cell]
    return messages[:-1] if messages and messages[-1]["role"] == "assistant" else messages


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(key), str) for key in ("role", "content"))
