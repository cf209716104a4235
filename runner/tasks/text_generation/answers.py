"""Open questions: the model writes on from the prompt, and its answer is held against the references."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.signature import Batch
from runner.contracts.task import TOKENIZER
from runner.core.errors import UserError
from runner.core.records import Notice, Quality
from runner.data.columns import Role
from runner.data.rows import Rows
from runner.data.table import Row, fold
from runner.data.values import as_list, is_missing, parse_literal
from runner.spec.dataset import DEFAULT_NEW_TOKENS, Dataset
from runner.tasks.common.features import read_lines
from runner.tasks.common.labels import spelling, stated_marks
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import PREDICTIONS, Example, Record, read_details
from runner.tasks.common.scorers import Scorer
from runner.tasks.text_generation.asking import Writer, end_tokens, special_tokens
from runner.tasks.text_generation.matching import ExactMatch, expected, extracted, normalised, until_stop
from runner.tasks.text_generation.prompted import Asking, PromptedTask, Questions
from runner.tasks.text_generation.prompts import BETWEEN_SHOTS, UNSPLIT, Question, cell_text, shown

_REFERENCE_NAMES = ("answer", "answers", "target", "output", "response", "completion", "solution", "gold", "label")
_REFERENCE = Role("reference", _REFERENCE_NAMES, lambda _: False, required=False, is_label=True)
# Two outputs without an answer agree only if they are the same, so the output stands in for it.
_NO_ANSWER = "(no answer in) "
# Beyond this share of the rows, the score says more of the settings than of the model.
_MANY = 0.2
_FEW_RIGHT = 0.05


class OpenQuestions(Questions):
    def __init__(self, dataset: Dataset, rows: Rows) -> None:
        super().__init__(dataset, rows)
        self._marks = stated_marks(dataset) or set()
        self.labelled = any(not is_missing(cell) and cell != [] for cell in rows.cells("reference"))
        if rows.class_names("reference"):
            raise UserError(f'the references of {rows.table.name} are ids of classes; use scoring = "choices"')

    @staticmethod
    def columns(dataset: Dataset) -> tuple[tuple[Role, ...], dict[str, str]]:
        refuse_keys(dataset, ("labels",), 'is not for scoring = "answers"')
        return (_REFERENCE,), {}

    def references(self, row: Row) -> list[str]:
        """Any of them is right."""
        cell = row.get("reference")
        if not self.rows.table.typed and isinstance(cell, str) and cell.lstrip().startswith(("['", '["')):
            cell = as_list(cell, UNSPLIT)  # As a CSV file holds one.
        elif not self.rows.table.typed and isinstance(cell, str) and cell.lstrip().startswith(("{'", '{"')):
            cell = parse_literal(cell.strip())
        if isinstance(cell, dict):
            raise ValueError("its reference is an object; put the answer, or a list of answers, in a column of its own")
        texts = (cell_text(self.rows, one) for one in (cell if isinstance(cell, list) else [cell]))
        return [text for text in texts if text and fold(spelling(text)) not in self._marks]

    def solution(self, row: Row) -> str | None:
        return next(iter(self.references(row)), None)


class Answers(PromptedTask):
    questions = OpenQuestions

    def settings(self, asking: Asking) -> Record:
        dataset, new_tokens = asking.dataset, _new_tokens(asking.dataset)
        if asking.length - new_tokens <= len(asking.prompter.start):
            raise UserError(f"{new_tokens} new tokens leave no room in {asking.length}; lower dataset.max_new_tokens")
        if not asking.tokenizer.backend:
            raise UserError(f"{self.model.name} has only a Python tokenizer; to score answers, add a tokenizer.json")
        # After plain shots, a model goes on to make up the next question.
        runs_on = asking.shot_answers and not asking.prompter.is_chat
        is_usable = not any(BETWEEN_SHOTS in answer for answer in asking.shot_answers)
        stop = ([BETWEEN_SHOTS] if runs_on and is_usable else []) if dataset.stop is None else list(dataset.stop)
        ends = end_tokens(self.model, asking.tokenizer.loaded.eos_token_id)
        return {"max_new_tokens": new_tokens, "stop": stop, "extract": dataset.extract, "end_tokens": ends}

    def example(self, asking: Asking, questions: OpenQuestions, question: Question, row: Row) -> Example:
        dataset, prompter = asking.dataset, asking.prompter
        whole = prompter.ids(prompter.text(question))
        ids = prompter.fitted(whole, asking.length - _new_tokens(dataset))
        label = [expected(text, dataset.extract) for text in questions.references(row)]
        return Example([shown(question)], label or None, [{"input_ids": ids}], len(ids) < len(whole))

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        rows, longest = super().scored_size(encoded)
        return rows, longest + read_details(encoded)["max_new_tokens"]

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        details = read_details(encoded)
        writer = Writer(session, self._tokenizer, details["end_tokens"])

        def run(batch: Batch) -> Batch:
            rows = writer.write(batch, details["max_new_tokens"])
            return {"text": np.array([row.text for row in rows]), "is_cut": np.array([row.is_cut for row in rows])}

        return run

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        [(_, outputs)] = windows
        output, is_stopped = until_stop(str(outputs["text"]), details["stop"])
        for mark in self._special_tokens:  # One may be a stop, but none is part of an answer.
            output = output.replace(mark, "").strip()
        answer, is_cut = extracted(output, details["extract"]), bool(outputs["is_cut"]) and not is_stopped
        return {"answer": answer or _NO_ANSWER + output, "output": output, "is_cut": is_cut}

    def scorer(self, details: Record) -> Scorer:
        return ExactMatch()

    def show(self, example: Record, answer: Any) -> str:
        return " | ".join(answer) if isinstance(answer, list) else str(answer)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any] | None:
        answer = None if prediction["answer"].startswith(_NO_ANSWER) else prediction["answer"]
        return super().shipped_example(example, {"answer": answer})

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        return lambda ours, theirs: normalised(ours) == normalised(theirs)

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        """In characters, as two models may not share their tokens."""
        if ours["output"] == theirs["output"]:
            return {"departed": 0}
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(ours["output"], theirs["output"], strict=False))
        return {"departed": 1, "characters_until_departure": len(list(shared))}

    def score(self, encoded: Path) -> Quality:
        quality, cut, lacking = super().score(encoded), 0, 0
        for prediction in read_lines(self.context.scratch / PREDICTIONS):
            cut, lacking = cut + prediction["is_cut"], lacking + prediction["answer"].startswith(_NO_ANSWER)
        quality.counts |= {"cut_outputs": cut, "no_answer": lacking}
        faults = {
            "cut_outputs": ("reached max_new_tokens before they ended", "Raise it, or set dataset.stop."),
            "no_answer": ("hold no answer, and count as wrong", "Check dataset.extract, and show the form in shots."),
        }
        for code, (what, remedy) in faults.items():
            if quality.metric and (count := quality.counts[code]) > _MANY * quality.examples:
                message = f"{count} of {quality.examples} outputs {what}"
                self.context.warn(Notice(code=code, message=message, remedy=remedy, figure=count))
        if quality.score is not None and quality.score < _FEW_RIGHT:
            message = f"only {quality.score:.1%} of the answers are right, so this score cannot show a loss"
            remedy = 'Check dataset.extract and the references. For free texts, set dataset.columns.reference = "".'
            self.context.warn(Notice(code="low_score", message=message, remedy=remedy, figure=quality.score))
        return quality

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.context.encoded / TOKENIZER))

    @cached_property
    def _special_tokens(self) -> list[str]:
        return special_tokens(self._tokenizer)


def _new_tokens(dataset: Dataset) -> int:
    return dataset.max_new_tokens or DEFAULT_NEW_TOKENS
