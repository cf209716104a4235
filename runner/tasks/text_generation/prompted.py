"""What choices and answers share: each row is a question, put to the model after the same solved examples."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from runner.contracts.shipped import Shipped
from runner.core.errors import UserError
from runner.data.columns import SAMPLE_ROWS, Role
from runner.data.rows import Rows, open_rows
from runner.data.table import Layout, Row, Table
from runner.spec.dataset import Dataset
from runner.tasks.common.rows import read_rows, refuse_keys
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask, read_details
from runner.tasks.common.scripts import picked, script_beside, text_script
from runner.tasks.common.tokenizer import TextTokenizer, choose_length
from runner.tasks.text_generation.asking import end_tokens
from runner.tasks.text_generation.causal import CausalTask
from runner.tasks.text_generation.prompts import Prompter, Question, QuestionReader, shown, unused_prose

_UNUSED_KEYS = ("label_map", "metrics", "unanswerable")
_NO_SOLUTIONS = {"label": None, "reference": None, "group": None}
_METHOD_KEYS = {"scoring", "prompt", "system"}


@dataclass(frozen=True)
class Asking:
    """How this data is put to this model."""

    dataset: Dataset
    rows: Rows
    tokenizer: TextTokenizer
    prompter: Prompter
    shot_answers: list[str]
    length: int  # The most tokens of a prompt and what follows it.


class Questions:
    """The rows of a source, with what a way of scoring finds beside each question. A subclass reads that."""

    def __init__(self, dataset: Dataset, rows: Rows) -> None:
        self.dataset, self.rows, self.labelled = dataset, rows, False

    @staticmethod
    def columns(dataset: Dataset) -> tuple[tuple[Role, ...], dict[str, str]]:
        """Its roles, and the columns that other keys name."""
        return (), {}

    def solution(self, row: Row) -> str | None:
        """The right answer as a shot shows it."""
        return None


class PromptedTask(CausalTask, ScoredTask):
    default_batch_size = 1  # Padding would shift the scales of dynamic quantization.
    has_windows = False
    questions: type[Questions]

    @abstractmethod
    def example(self, asking: Asking, questions: Any, question: Question, row: Row) -> Example:
        """A ValueError says what is wrong with the row."""

    def reader(self, dataset: Dataset) -> QuestionReader:
        return QuestionReader(dataset)

    def adapted(self, table: Table) -> Table:
        """The table, with any columns added."""
        return table

    def settings(self, asking: Asking) -> Record:
        """What `predict` needs besides the examples. The report has it too."""
        return {}

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(
            dataset,
            _UNUSED_KEYS,
            f'is not for scoring = "{dataset.scoring}"' if dataset.scoring else "is not for prompts",
        )
        reader = self.reader(dataset)
        # Calibration takes the prompts alone.
        questions = self._open(self.questions if labelled else Questions, reader, dataset, dataset)
        rows, tokenizer, shots = questions.rows, TextTokenizer(self.model, folder), self._shots(reader, dataset)
        first = [question for _, question in islice(read_rows(rows, lambda row: reader.read(rows, row)), SAMPLE_ROWS)]
        has_messages = any(isinstance(each, list) for each in (*first, *(question for question, _ in shots)))
        prompter = Prompter(dataset, tokenizer, shots, has_messages=has_messages)
        length = choose_length(self.model, dataset, tokenizer.limit)
        asking = Asking(dataset, rows, tokenizer, prompter, [answer for _, answer in shots], length)
        solved = {(shown(question), answer) for question, answer in shots}
        if labelled and not dataset.prompt and (notice := unused_prose(rows)):
            self.context.warn(notice)

        def example(row: Row) -> Example | None:
            if not shown(question := reader.read(rows, row)).strip():
                return None
            if (shown(question), questions.solution(row)) in solved:
                raise ValueError("it is also a shot, which gives its answer away; give dataset.shots other rows")
            if labelled:
                made = self.example(asking, questions, question, row)
            else:
                ids = prompter.fitted(prompter.ids(prompter.text(question)), length)
                made = Example([shown(question)], None, [{"input_ids": ids}])
            made = replace(made, raw=[text, *made.inputs[1:]] if (text := _one_turn(question)) else None)
            self.require_known(max(max(feature["input_ids"]) for feature in made.features))
            return made

        settings = self.settings(asking) if labelled else {}
        method = dataset.model_dump(include=_METHOD_KEYS, exclude_none=True)
        method |= {"chat": prompter.is_chat, "shots": len(shots), "max_length": length}
        details = settings | _framing(prompter) | {"end_of_tokenizer": tokenizer.loaded.eos_token_id}
        return Plan(rows, questions.labelled, example, method | settings, details)

    def shipped(self, encoded: Path) -> Shipped:
        details = read_details(encoded)
        ends = end_tokens(self.model, details["end_of_tokenizer"])
        defaults = {"max_new_tokens": self.usual_new_tokens, "stop": [], "extract": None, "end_tokens": ends}
        settings = defaults | picked(
            details | details["method"], *defaults, "max_length", "start", "before", "after", "gap"
        )
        template = details["method"].get("prompt", "")
        usage = "An input is a prompt, or a list of a prompt and its choices, of which the answer is a place."
        usage += f" Write the prompt as it was scored: `{template!r}`." if "{" in template else ""
        return text_script(self.model, encoded, script_beside(__file__), settings, usage)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any] | None:
        """The script takes no conversation of several turns, and cuts a long prompt in a simpler way."""
        return super().shipped_example(example, prediction) if example.raw and not example.truncated else None

    def tokenizer_rows(self, inputs: list[Any]) -> list[Any]:
        """The shots and the chat template are tokenized with each question."""
        question, *choices = inputs
        return [f"{self._frame}{question} {choice}" for choice in choices] or [self._frame + question]

    @cached_property
    def _frame(self) -> str:
        details = read_details(self.context.encoded)
        return str(details["before"] + details["after"])

    def _open(self, kind: type[Questions], reader: QuestionReader, dataset: Dataset, source: Dataset) -> Questions:
        roles, further = kind.columns(dataset)
        further = reader.further | further
        layout: Layout = "table" if further else "lines"
        if kind is Questions:
            source = source.model_copy(update={"columns": source.columns.model_copy(update=_NO_SOLUTIONS)})
        rows = open_rows(
            self.context, source, (*reader.roles, *roles), layout=layout, further=further, adapt=self.adapted
        )
        if reader.roles and {"role", "content"} <= set(rows.table.columns):
            raise UserError(
                f"the rows of {rows.table.name} are the messages of one conversation; "
                'give several rows with a conversation each, or set dataset.prompt = "content"'
            )
        return kind(dataset, rows)

    def _shots(self, reader: QuestionReader, dataset: Dataset) -> list[tuple[Question, str]]:
        if not (source := dataset.shot_rows()):
            return []
        questions = self._open(self.questions, reader, dataset, source)

        def shot(row: Row) -> tuple[Question, str]:
            question, answer = reader.read(questions.rows, row), questions.solution(row)
            if not (question and answer):
                raise ValueError("a shot needs a question and its answer; give dataset.shots rows that have both")
            return question, answer

        shots = [found for _, found in read_rows(questions.rows, shot)]
        if len(shots) != source.limit:
            raise UserError(f"{questions.rows.table.name} has only {len(shots)} rows; lower dataset.shots.count")
        return shots


def _framing(prompter: Prompter, mark: str = "\ue000") -> Record:
    """What stands around each question."""
    try:
        before, _, after = prompter.text(mark).rpartition(mark)
    except ValueError as error:
        raise UserError(f"dataset.system or dataset.shots cannot be used: {error}") from error
    return {"before": before, "after": after, "start": prompter.start, "gap": "" if prompter.is_chat else " "}


def _one_turn(question: Question) -> str | None:
    if isinstance(question, str):
        return question
    return question[0]["content"] if [message["role"] for message in question] == ["user"] else None
