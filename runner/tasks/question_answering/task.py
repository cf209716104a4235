"""Extractive question answering, as in SQuAD 1.1 and 2.0. A long passage is read in windows."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature, Tensor
from runner.core.records import Notice
from runner.data.columns import Role, is_prose
from runner.data.rows import Rows, open_rows
from runner.data.table import Row, fold
from runner.data.values import as_list, as_text, parse_literal
from runner.spec.dataset import Dataset
from runner.tasks.common.features import Feature
from runner.tasks.common.rows import survey
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask, read_details
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import picked, script_beside, text_script
from runner.tasks.common.tokenizer import TextTokenizer, Windows, choose_length
from runner.tasks.question_answering.spans import Spans

# The settings of BERT's SQuAD recipe, with which such models are trained and their scores published.
_WINDOW = 384
_CANDIDATES = 20
_ANSWER_TOKENS = 30
_SURVEYED_ROWS = 10_000


def _are_questions(values: list[Any]) -> bool:
    return sum(str(value).strip().endswith(("?", "\uff1f")) for value in values) > len(values) / 2


def _are_answers(values: list[Any]) -> bool:
    return all(isinstance(value, list | dict) for value in values)


_ROLES = (
    Role("question", ("query",), _are_questions),
    Role("context", ("passage", "paragraph", "document", "text"), lambda values: is_prose(list(set(map(str, values))))),
    Role("answers", ("answer", "answer_text", "label"), _are_answers, required=False, is_label=True),
)


class QuestionAnswering(ScoredTask):
    default_batch_size = 8
    sample_rows = ({"question": "When does the shop open?", "context": "The shop opens at nine, and closes at six."},)

    def signature(self) -> Signature:
        outputs = tuple(Tensor(name, "float32", ("batch", "sequence")) for name in ("start_logits", "end_logits"))
        return Signature("AutoModelForQuestionAnswering", self.inputs(), outputs)

    def training_targets(self, batch: Batch) -> Batch:
        random, (count, length) = np.random.default_rng(self.context.job.seed), batch["input_ids"].shape
        starts, ends = np.sort(random.integers(length, size=(2, count), dtype=np.int64), axis=0)
        return {"start_positions": starts, "end_positions": ends}

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        rows = open_rows(self.context, dataset, _ROLES, labelled=labelled)
        # Rows past the limit count too, or a short sample of SQuAD 2.0 could be scored by the rules of 1.1.
        everything = Rows(rows.table, rows.columns, sample=None, limit=None)
        cells = [*islice(survey(everything, "answers", _is_answered), _SURVEYED_ROWS)]
        kinds = {*cells, *survey(rows, "answers", _is_answered)}
        unanswerable = {True, False} <= kinds if dataset.unanswerable is None else dataset.unanswerable
        has_labels = True in kinds or (unanswerable and False in kinds)
        if unanswerable and dataset.unanswerable is None:
            self._warn_of_blanks(everything)
        tokenizer = TextTokenizer(self.model, folder, offsets=True)
        windows = Windows.of(dataset, choose_length(self.model, dataset, min(tokenizer.limit, _WINDOW)))

        def example(row: Row) -> Example | None:
            texts, answers = [rows.text(row["question"]), rows.text(row["context"])], _answers(row.get("answers"))
            label = answers if answers or unanswerable else None
            return Example(texts, label, *_features(tokenizer, texts, windows)) if all(texts) else None

        method = windows.method | {"unanswerable": unanswerable}
        details = {"cls_id": tokenizer.loaded.cls_token_id, "passage_first": tokenizer.loaded.padding_side == "left"}
        return Plan(rows, has_labels, example, method, details)

    def _warn_of_blanks(self, rows: Rows) -> None:
        """An empty list says that there is no answer. A blank cell may just not have been filled in."""
        blanks = survey(rows, "answers", lambda cell: isinstance(cell, str) and not cell.strip())
        if count := sum(islice(blanks, _SURVEYED_ROWS)):
            message = f"a blank answer (in {count} of the rows) is read as unanswerable, so the model may decline any"
            remedy = "Set dataset.unanswerable: true keeps this, and false leaves those rows out."
            self.context.warn(Notice(code="blank_answers", message=message, remedy=remedy, figure=count))

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        spans = (_best_span(feature, output) for feature, output in windows)
        score, start, end = max(spans, key=lambda span: span[0])
        # The class token, or else the first, stands for "no answer here". A passage has none only if no window has one.
        places = ((np.argmax(feature["input_ids"] == details.get("cls_id")), output) for feature, output in windows)
        none = min(output["start_logits"][place] + output["end_logits"][place] for place, output in places)
        declines = details["method"]["unanswerable"] and none > score
        return {"answer": "" if declines else example["inputs"][1][start:end].strip()}

    def scorer(self, details: Record) -> Scorer:
        return Spans()

    def shipped(self, encoded: Path) -> Shipped:
        details = read_details(encoded)
        settings = picked(
            details | details["method"], "max_length", "stride", "unanswerable", "cls_id", "passage_first"
        )
        usage = "An input is a list of a question and its passage. `start` and `end` of the answer count characters."
        return text_script(self.model, encoded, script_beside(__file__), settings, usage)

    def show(self, example: Record, answer: Any) -> str:
        return (answer if isinstance(answer, str) else " | ".join(dict.fromkeys(answer))) or "(no answer)"

    def module_inputs(self, details: Record, labels: list[Any], predictions: list[Record], features: Any) -> Record:
        answers = [prediction["answer"] for prediction in predictions]
        if not isinstance(features["predictions"], dict):  # A metric of plain texts.
            one = getattr(features["references"], "dtype", "") == "string"
            return {"predictions": answers, "references": [(texts or [""])[0] if one else texts for texts in labels]}
        extra = {"no_answer_probability": 0.0} if "no_answer_probability" in features["predictions"] else {}
        return {
            "predictions": [{"id": str(key), "prediction_text": text, **extra} for key, text in enumerate(answers)],
            "references": [
                {"id": str(key), "answers": {"text": texts, "answer_start": [0] * len(texts)}}
                for key, texts in enumerate(labels)
            ],
        }


def _answers(cell: Any) -> list[str] | None:
    """The texts of the right answers, from any of SQuAD's layouts or a plain text. None where there is no cell."""
    if cell is None:
        return None
    if isinstance(cell, str) and cell.strip().startswith(("{", "[")):
        if "array(" in cell:
            raise ValueError("the answers were saved as numpy arrays' text; save the data as JSON Lines or Parquet")
        parsed = parse_literal(cell.strip())
        if isinstance(parsed, dict) or cell.strip().startswith(("[{", "['", '["', "[]")):
            cell = parsed if isinstance(parsed, dict) or cell.strip().startswith("[{") else as_list(cell)
    if isinstance(cell, dict):
        fields = {fold(key): value for key, value in cell.items()}
        if "text" not in fields:
            raise ValueError("an answer has no `text`; give each answer as SQuAD does, or as a plain text")
        return _answers(fields["text"] if isinstance(fields["text"], list) else [fields["text"]])
    items = cell if isinstance(cell, list) else [cell]
    texts = (text for item in items for text in (_answers(item) or () if isinstance(item, dict) else [as_text(item)]))
    return list(filter(None, texts))


def _is_answered(cell: Any) -> bool | None:
    return None if (answers := _answers(cell)) is None else bool(answers)


def _features(tokenizer: TextTokenizer, texts: list[str], windows: Windows) -> tuple[list[Feature], bool]:
    """The windows, and whether the question had to be cut to leave the passage room in them."""
    # transformers trains a model that pads on the left, such as XLNet, with the passage before the question.
    order = (1, 0) if tokenizer.loaded.padding_side == "left" else (0, 1)
    encoding = tokenizer.backend.encode(*(texts[index] for index in order))
    part = np.array([-1 if sequence is None else order[sequence] for sequence in encoding.sequence_ids])
    starts, ends = np.where(part == 1, np.array(encoding.offsets).T, -1)
    columns = {"input_ids": encoding.ids, "token_type_ids": encoding.type_ids, "start": starts, "end": ends}
    most = max(1, (windows.length - windows.overlap) * 3 // 4 - int((part == -1).sum()))
    kept = (part != 0) | (np.cumsum(part == 0) <= most) | (len(part) <= windows.length)
    whole = {name: np.asarray(values)[kept] for name, values in columns.items()}
    return windows.cut(whole, part[kept] == 1), not kept.all()


def _best_span(feature: Batch, output: Batch) -> tuple[float, int, int]:
    """Its score, and where it starts and ends in the passage, in characters."""
    passage = np.flatnonzero(feature["start"] >= 0)
    starts, ends = (
        passage[np.argsort(-output[name][passage], kind="stable")[:_CANDIDATES]]
        for name in ("start_logits", "end_logits")
    )
    lengths = ends - starts[:, None] + 1
    possible = (lengths >= 1) & (lengths <= _ANSWER_TOKENS)
    if not possible.any():
        return -np.inf, 0, 0
    scores = np.where(possible, output["start_logits"][starts, None] + output["end_logits"][ends], -np.inf)
    first, last = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores[first, last]), int(feature["start"][starts[first]]), int(feature["end"][ends[last]])
