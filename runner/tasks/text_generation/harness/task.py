"""Encoding records the harness's requests, predicting answers them, and scoring replays the answers."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.task import EXAMPLES, TOKENIZER
from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.core.metrics import Statistics
from runner.core.records import ChangedExample, Notice, Quality
from runner.spec.dataset import SOURCE_KEYS, Dataset
from runner.tasks.common.changes import write_changes
from runner.tasks.common.features import read_lines, write_features, write_lines
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.tokenizer import TextTokenizer, choose_length
from runner.tasks.text_generation import asking
from runner.tasks.text_generation.causal import CausalTask
from runner.tasks.text_generation.harness import tasks as harness
from runner.tasks.text_generation.harness.examples import Judged, answer_of
from runner.tasks.text_generation.task import TextGeneration

_QUERIES, _DETAILS, _ANSWERS, _SAMPLES = "queries.jsonl", "details.json", "answers.json", "samples.jsonl"
_UNUSED_KEYS = (*SOURCE_KEYS, "split", "labels", "label_map", "no_label", "metrics", "unanswerable", "batch_size")


class Harness(CausalTask):
    def encode(self, dataset: Dataset, folder: Path, *, labelled: bool = True) -> dict[str, Any]:
        if not labelled:  # Rows to calibrate on, from a path of their own.
            return TextGeneration(self.context).encode(dataset, folder, labelled=False)
        refuse_keys(dataset, _UNUSED_KEYS, 'is not for scoring = "lm-eval", whose task says how its data is read')
        queries: dict[Any, None] = {}

        def record(query: Any) -> object:
            queries[query] = None
            return "" if query.new_tokens else (0.0, False)

        tasks, model = harness.load(self.context, dataset)["tasks"], self._querying(dataset, folder, record)
        Judged.of(tasks, dataset.metric)
        with write_lines(folder / EXAMPLES) as add_example:
            for name, places in harness.chosen(tasks, dataset, self.context.job.seed).items():
                template = model.apply_chat_template if _is_chat(dataset) else None
                tasks[name].build_all_requests(samples=places, chat_template=template, **_prompting(dataset))
                for request in tasks[name].instances:
                    getattr(model, request.request_type)([request])
                    if request.idx == 0:
                        add_example({"inputs": [request.args[0]]})
        # The longest come first, so that a lack of memory shows at once.
        ordered = sorted(queries, key=lambda query: -len(query.tokens) - query.new_tokens)
        with write_features(folder) as add_prompt, write_lines(folder / _QUERIES) as add_query:
            for query in ordered:
                self.require_known(max(query.tokens))
                add_prompt({"input_ids": query.tokens[: len(query.tokens) - query.scored]})
                add_query(query)
        if model.truncated:
            message, remedy = f"{model.truncated} requests were cut to fit", "Raise dataset.max_length if you can."
            self.context.warn(Notice(code="truncated", message=message, remedy=remedy, figure=model.truncated))
        longest = len(ordered[0].tokens) + (ordered[0].new_tokens or -1)
        ends = asking.end_tokens(self.model, model.tokenizer.eos_token_id)
        (folder / _DETAILS).write_text(json.dumps({"longest": longest, "end_tokens": ends}))
        return {"method": {}}

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        return 1, json.loads((encoded / _DETAILS).read_bytes())["longest"]

    def predict(self, encoded: Path, session: Session) -> None:
        from tokenizers import Tokenizer

        tokenizer, total = Tokenizer.from_file(str(encoded / TOKENIZER)), len(self.features(encoded))
        writer = asking.Writer(session, tokenizer, json.loads((encoded / _DETAILS).read_bytes())["end_tokens"])
        answers: dict[str, object] = {}
        for query in read_lines(encoded / _QUERIES):
            self.context.progress("scoring", len(answers), total)
            tokens, scored, new_tokens = query
            if new_tokens:
                prompt = np.array([tokens], np.int64)
                text = writer.write({"input_ids": prompt, "attention_mask": np.ones_like(prompt)}, new_tokens)[0].text
                for mark in asking.special_tokens(tokenizer):
                    text = text.replace(mark, "")
                answers[digest_of_value(query)] = text
            else:
                found = asking.likelihoods(session, tokens, scored)
                if not np.isfinite(found.log_p).all():
                    raise UserError(asking.NOT_FINITE)
                answers[digest_of_value(query)] = float(found.log_p.sum()), bool(found.is_likeliest.all())
        (self.context.scratch / _ANSWERS).write_text(json.dumps(answers))

    def score(self, encoded: Path) -> Quality:
        dataset, scratch = self.context.job.dataset, self.context.scratch
        assert dataset
        tasks, results = self._replayed(dataset)
        judged = Judged.of(tasks, dataset.metric)
        samples = [
            (name, each) for name in tasks for each in results["samples"][name] if each["filter"] == judged.filter
        ]
        metric, values = judged.statistics([sample for _, sample in samples])
        identity = digest_of_value([judged.metric, [(name, sample["doc_hash"]) for name, sample in samples]])
        statistics = Statistics(metric.formula or "mean", np.empty((0, 1)) if values is None else values, identity)
        statistics.save(scratch)
        with write_lines(scratch / _SAMPLES) as add:
            for place, (name, sample) in enumerate(samples):
                answer, text = answer_of(sample, tasks[name].OUTPUT_TYPE, judged.metric), sample["arguments"][0][0]
                value = float(values[place, 0]) if values is not None and metric.scale == "share" else None
                add(
                    {
                        "row": sample["doc_id"] + 1,
                        "text": text,
                        "label": str(sample["target"]),
                        "answer": answer,
                        "value": value,
                    }
                )
        figures = dict(_figures(results["results"]))
        score = figures[f"{judged.metric},{judged.filter}"] if values is None else statistics.score()
        shots = sorted({task.get_config("num_fewshot") for task in tasks.values()})
        return Quality(
            metric=metric.name,
            score=score,
            examples=len(samples),
            metrics={metric.name: score, **figures},
            declared_metrics=[metric],
            method={"scoring": "lm-eval", "tasks": list(tasks), "filter": judged.filter, "shots": shots},
            **self._against_baseline(identity, len(samples)),
        )

    def _replayed(self, dataset: Dataset) -> tuple[dict[str, Any], dict[str, Any]]:
        """The tasks, and the harness's results on our answers."""
        answers = json.loads((self.context.scratch / _ANSWERS).read_bytes())

        def replay(query: Any) -> object:
            if (key := digest_of_value(query)) not in answers:
                raise UserError("the task asks other questions each time, so it cannot be paired; seed what it draws")
            return answers[key]

        loaded = harness.load(self.context, dataset)
        from lm_eval.evaluator import evaluate

        model, places = (
            self._querying(dataset, self.context.scratch, replay),
            harness.chosen(loaded["tasks"], dataset, self.context.job.seed),
        )
        settings = {"bootstrap_iters": 0, "confirm_run_unsafe_code": self.context.job.trust_remote_code}
        return loaded["tasks"], evaluate(model, loaded, samples=places, **settings, **_prompting(dataset))

    def _querying(self, dataset: Dataset, folder: Path, answer: Callable[[Any], object]) -> Any:
        from runner.tasks.text_generation.harness.queries import QueryingModel

        tokenizer = TextTokenizer(self.model, folder)
        if not tokenizer.backend:
            raise UserError(f"{self.model.name} has only a Python tokenizer; for lm-eval, add a tokenizer.json")
        return QueryingModel(tokenizer.loaded, choose_length(self.model, dataset, tokenizer.limit), answer)

    def _against_baseline(self, identity: str, examples: int) -> dict[str, Any]:
        if not (folder := self.context.assignment.baseline_scratch):
            return {}
        theirs = Statistics.load(Path(folder))
        if not theirs or theirs.identity != identity:
            message = "the baseline was scored on other examples, so quality is not compared with it"
            self.context.warn(Notice(code="not_paired", message=message, remedy="Seed what the task draws."))
            return {}
        pairs = list(zip(*(read_lines(Path(each, _SAMPLES)) for each in (self.context.scratch, folder)), strict=True))
        if any(ours["answer"] is None for ours, _ in pairs):
            return {}
        fields = write_changes(self.context.scratch, (_change(*pair) for pair in pairs if _differ(*pair)))
        judged = {} if pairs[0][0]["value"] is not None else {"gained": None, "lost": None}
        return fields | judged | {"agreement": 1 - fields["changed"] / examples}


def _is_chat(dataset: Dataset) -> bool:
    return bool(dataset.chat or dataset.system)


def _prompting(dataset: Dataset) -> dict[str, Any]:
    is_chat = _is_chat(dataset)
    return {"system_instruction": dataset.system, "apply_chat_template": is_chat, "fewshot_as_multiturn": is_chat}


def _figures(results: dict[str, dict[str, Any]]) -> Iterator[tuple[str, float]]:
    """All that the harness reports, under its own names."""
    for task, figures in results.items():
        for name, figure in figures.items():
            if "," in name and "_stderr," not in name and isinstance(figure, int | float):
                yield f"{name}/{task}" if len(results) > 1 else name, float(figure)


def _differ(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return (ours["answer"], ours["value"]) != (theirs["answer"], theirs["value"])


def _change(ours: dict[str, Any], theirs: dict[str, Any]) -> tuple[ChangedExample, str]:
    shown = {key: ours[key] for key in ("row", "text", "label")}
    gain = (ours["value"] or 0) - (theirs["value"] or 0)
    outcome = "gained" if gain > 0 else "lost" if gain < 0 else "changed"
    return ChangedExample(**shown, baseline=theirs["answer"], candidate=ours["answer"]), outcome
