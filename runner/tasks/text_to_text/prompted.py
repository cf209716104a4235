"""A model without an encoder translates or summarizes what a prompt asks it to."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.core.records import Quality
from runner.data.table import Row, Table
from runner.spec.dataset import Dataset
from runner.tasks.common.encoder_decoder import count_cut_outputs
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import Example, Record, ScoredTask
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import SAMPLE_TEXTS
from runner.tasks.text_generation.answers import Answers
from runner.tasks.text_generation.prompted import Asking, PromptedTask
from runner.tasks.text_generation.prompts import Question, QuestionReader
from runner.tasks.text_to_text.references import References, source_reader, with_languages
from runner.tasks.text_to_text.scorers import scorer_of


class Prompted(Answers):
    questions = References
    agreement_tells = False

    def reader(self, dataset: Dataset) -> QuestionReader:
        refuse_keys(dataset, ("language",), "is for a model with an encoder; here the prompt names the language")
        if not (dataset.prompt or dataset.system):
            raise UserError(
                f"{self.model.name} has no encoder, so it must be told what to do; "
                'set dataset.prompt, as in "Translate to German: {en}"'
            )
        return source_reader(dataset)

    def adapted(self, table: Table) -> Table:
        return with_languages(table)

    def example(self, asking: Asking, questions: Any, question: Question, row: Row) -> Example:
        return replace(super().example(asking, questions, question, row), group=questions.group(row))

    def prediction(self, details: Record, example: Record, windows: list[tuple[Any, Any]]) -> Record:
        prediction = super().prediction(details, example, windows)
        return prediction | {"answer": prediction["output"]}

    def scorer(self, details: Record) -> Scorer:
        return scorer_of(self.model.task)

    def score(self, encoded: Path) -> Quality:
        return count_cut_outputs(self.context, ScoredTask.score(self, encoded))

    def dataset_to_ship_from(self, folder: Path) -> Dataset:
        keys = {"prompt": "text", "max_new_tokens": self.usual_new_tokens}
        return self.context.job.dataset or self.sample_dataset(folder, SAMPLE_TEXTS[1:], **keys)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any] | None:
        return PromptedTask.shipped_example(self, example, {"answer": prediction["answer"] or None})
