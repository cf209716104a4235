"""Multiple choice: the model's answer is the choice whose tokens it finds likeliest after the prompt."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.served import ServedSession, prompts_of
from runner.contracts.signature import Batch
from runner.core.errors import UserError
from runner.core.records import Metric
from runner.data.columns import Role
from runner.data.rows import Rows
from runner.data.table import Row, fold, listing
from runner.data.values import as_list, is_placeholder, parse_literal
from runner.spec.dataset import Dataset
from runner.tasks.common.features import Features
from runner.tasks.common.labels import spelling, stated_marks
from runner.tasks.common.scored import Example, Record
from runner.tasks.common.scorers import Scorer
from runner.tasks.text_generation.asking import log_p_of
from runner.tasks.text_generation.prompted import Asking, PromptedTask, Questions
from runner.tasks.text_generation.prompts import UNSPLIT, Question, cell_text, shown

_LABEL_NAMES = ("answer", "answer_key", "answerkey", "gold", "target", "correct")
_LABEL = Role("label", _LABEL_NAMES, lambda _: False, required=False, is_label=True)
_REFERENCE = Role("reference", (), lambda _: False, required=False, is_label=True)
_NAME_THEM = "name the places in dataset.labels, as in [0, 1] or [1, 2], or texts in dataset.columns.reference"
# Among so many rows, the first choice is right at least once.
_ENOUGH_FOR_A_FIRST = 50


class ChoiceQuestions(Questions):
    def __init__(self, dataset: Dataset, rows: Rows) -> None:
        super().__init__(dataset, rows)
        self._role = "label" if dataset.columns.reference is None else "reference"
        self._stored_names = rows.class_names("label")
        self._marks = stated_marks(dataset)
        labels = [spelling(cell) for cell in rows.cells(self._role) if not self._is_unlabelled(cell)]
        self.labelled = bool(labels)
        self._may_count_from_one = "0" not in labels and len(labels) >= _ENOUGH_FOR_A_FIRST

    @staticmethod
    def columns(dataset: Dataset) -> tuple[tuple[Role, ...], dict[str, str]]:
        if None not in (dataset.columns.reference, dataset.columns.label):
            raise UserError("dataset.columns.label and reference both name the right choice; remove one")
        further = {f"choices[{place}]": name for place, name in enumerate(dataset.choices or ())}
        return (_LABEL if dataset.columns.reference is None else _REFERENCE,), further

    def read(self, row: Row) -> tuple[list[str], int | None]:
        """The choices, and the place of the right one."""
        cells, names = [row[f"choices[{place}]"] for place in range(len(self.dataset.choices or ()))], None
        if len(cells) == 1:
            cells, names = _listed(cells[0])
        choices = [cell_text(self.rows, cell) for cell in cells]
        while choices and not choices[-1]:  # Rows may have fewer choices than there are columns.
            choices.pop()
        if len(choices) < 2 or not all(choices):
            raise ValueError("it has an empty choice, or fewer than two; check dataset.choices")
        cell = row.get(self._role)
        if self._is_unlabelled(cell):
            return choices, None
        place = self._place_of_text(cell, choices) if self._role == "reference" else self._place(cell, choices, names)
        return choices, place

    def solution(self, row: Row) -> str | None:
        choices, place = self.read(row)
        return None if place is None else choices[place]

    def _is_unlabelled(self, cell: Any) -> bool:
        if isinstance(cell, list | dict):
            raise UserError(f"the labels of {self.rows.table.name} are lists, and one choice is right; name others")
        if self._marks is not None:
            return fold(spelling(cell)) in self._marks
        return not spelling(cell) or (self._role == "label" and (is_placeholder(cell) or spelling(cell) == "-1"))

    def _place_of_text(self, cell: Any, choices: list[str]) -> int:
        text, plain = cell_text(self.rows, cell).strip(), [choice.strip() for choice in choices]
        if text not in plain:
            raise ValueError(f"its reference `{text[:60]}` is none of its choices; correct it")
        return plain.index(text)

    def _place(self, cell: Any, choices: list[str], own_names: list[str] | None) -> int:
        label, stated = spelling(cell), self.dataset.labels or own_names
        if self._stored_names and label.isdecimal():
            stated = None  # The label is then an id, which is a place.
        names = stated or (range(len(choices)) if label.isdecimal() else ascii_uppercase)
        known = [fold(spelling(name)) for name in names][: len(choices)]
        if fold(label) not in known:
            raise ValueError(f"its label `{label[:60]}` is none of {listing(names[: len(choices)])}; {_NAME_THEM}")
        place = known.index(fold(label))
        if not (stated or self._stored_names):
            if label.isdecimal() and self._may_count_from_one:
                raise ValueError(f"no label is 0, so they may count from 1; {_NAME_THEM}")
            if label in map(spelling, choices) and spelling(choices[place]) != label:
                raise ValueError(f"its label `{label}` could be a place or the text of a choice; {_NAME_THEM}")
        return place


class Accuracy(Scorer):
    """A place is no class: the first choice of one question has nothing to do with that of the next."""

    metric = Metric(name="accuracy", higher_is_better=True, scale="share", formula="mean")

    def tally(self, label: int, answer: int) -> tuple[float, ...]:
        return (label == answer,)

    def metrics(self) -> dict[str, float]:
        return {self.metric.name: float(self.values.mean())}


class Choices(PromptedTask):
    questions = ChoiceQuestions

    def example(self, asking: Asking, questions: ChoiceQuestions, question: Question, row: Row) -> Example:
        """Space at the prompt's end is scored with each choice, and so is a token that spans the two."""
        prompter, (choices, place) = asking.prompter, questions.read(row)
        prompt, gap = prompter.text(question), "" if prompter.is_chat else " "
        joined, features = [prompter.ids(prompt + gap + choice) for choice in choices], []
        columns = zip(prompter.ids(prompt.rstrip()), *joined, strict=False)
        if not (shared := len(list(takewhile(lambda tokens: len(set(tokens)) == 1, columns)))):
            raise ValueError("its prompt is no token of its own; make dataset.prompt longer")
        for whole in joined:
            ids, count = prompter.fitted(whole, asking.length), len(whole) - shared
            if not 0 < count < asking.length - len(prompter.start):
                raise ValueError(f"a choice has {count} tokens; shorten it, or raise dataset.max_length")
            features.append({"input_ids": ids, "is_choice": [0] * (len(ids) - count) + [1] * count})
        is_cut = max(map(len, joined)) > asking.length
        return Example([shown(question), *choices], place, list(features), is_cut)

    def scored_features(self, encoded: Path) -> Features:
        names = ("input_ids", "attention_mask", "is_choice")
        return Features(encoded, self.model.model_copy(update={"input_names": names}), pad_left=True)

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        def ask(server: ServedSession, batch: Batch) -> Batch:
            log_p = np.zeros(batch["input_ids"].shape)
            for row, (tokens, count) in enumerate(zip(prompts_of(batch), batch["is_choice"].sum(axis=1), strict=True)):
                log_p[row, -count:] = server.likelihoods(tokens, int(count)).log_p
            return {"log_p": log_p}

        def run(batch: Batch) -> Batch:
            if isinstance(session, ServedSession):
                return ask(session, batch)
            tokens, log_p = batch["input_ids"], np.zeros(batch["input_ids"].shape)
            logits = session.run({name: batch[name] for name in ("input_ids", "attention_mask")})["logits"]
            for row, padding in enumerate((batch["attention_mask"] == 0).sum(axis=1)):
                log_p[row, padding + 1 :] = log_p_of(tokens[row, padding + 1 :], logits[row, padding:-1])
            return {"log_p": log_p}

        return run

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        sums = [float(outputs["log_p"][-int(feature["is_choice"].sum()) :].sum()) for feature, outputs in windows]
        return {"answer": int(np.argmax(sums)), "log_likelihoods": sums}

    def scorer(self, details: Record) -> Scorer:
        return Accuracy()

    def show(self, example: Record, answer: int) -> str:
        return str(example["inputs"][1 + answer])

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        pairs = zip(ours["log_likelihoods"], theirs["log_likelihoods"], strict=True)
        return {"log_likelihood_error": fmean(abs(one - other) for one, other in pairs)}


def _listed(cell: Any) -> tuple[list[Any], list[str] | None]:
    """The choices in one cell, and their names if it has them, as ARC's `text` and `label`."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        cell = parse_literal(cell.strip())
    if isinstance(cell, dict) and isinstance(cell.get("text"), list):
        return cell["text"], cell.get("label")
    return as_list(cell, UNSPLIT), None
