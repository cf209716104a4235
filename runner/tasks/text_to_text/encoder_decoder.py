"""A model with an encoder and a decoder, such as T5, BART or Marian, translates or summarizes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from runner.contracts.assignment import Model
from runner.contracts.backend import Session
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature
from runner.core.errors import UserError
from runner.core.records import Notice, Quality
from runner.data.rows import open_rows
from runner.data.table import Row
from runner.models.tokenizer import load_tokenizer
from runner.spec.dataset import DEFAULT_NEW_TOKENS, Dataset
from runner.spec.prompts import template_parts
from runner.tasks.common import encoder_decoder as writing
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask, read_details
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import SAMPLE_TEXTS, picked, script_beside
from runner.tasks.common.tokenizer import TextTokenizer, choose_length
from runner.tasks.text_to_text.references import References, source_reader, with_languages
from runner.tasks.text_to_text.scorers import scorer_of
from runner.tasks.text_to_text.traits import MANY_LANGUAGES

_UNUSED_KEYS = ("chat", "system", "shots", "stop", "stride", "labels", "label_map", "unanswerable")


class EncoderDecoder(ScoredTask):
    default_batch_size = 8
    agreement_tells = False

    def describe(self) -> Model:
        model, settings = super().describe(), writing.writing_settings(self.model)
        if (first := settings.get("decoder_start_token_id", settings.get("bos_token_id"))) is None:
            raise UserError(f"{model.name} names no decoder_start_token_id; add it to its generation_config.json")
        forced = self._language_token(settings.get("forced_bos_token_id"))
        start = [first] if forced is None else [first, forced]
        return model.model_copy(update={"config": model.config | {writing.START: start}})

    def _language_token(self, own: int | None) -> int | None:
        """A model of many languages writes in the one whose token it is given first."""
        dataset, has_many = self.context.job.dataset, self.model.config.get("model_type") in MANY_LANGUAGES
        if not (dataset and dataset.language):
            if dataset and has_many and own is None and self.model.task == "translation":
                raise UserError(f"{self.model.name} writes many languages; set dataset.language to its code for yours")
            return own
        if not has_many:
            raise UserError(
                f"{self.model.name} has no token for a language; remove dataset.language, or use dataset.prompt"
            )
        vocabulary = load_tokenizer(self.model).get_added_vocab()
        if (token := vocabulary.get(dataset.language, vocabulary.get(f"__{dataset.language}__"))) is None:
            raise UserError(f"{self.model.name} has no language `{dataset.language}`; give a code from its card")
        return int(token)

    def signature(self) -> Signature:
        return writing.signature_of(self.model, "AutoModelForSeq2SeqLM", self.inputs())

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        return writing.with_start(self.model, super().synthetic(batch_size, sequence_length, padded=padded))

    def rows(self, encoded: Path, batch_size: int) -> Iterator[Batch]:
        return map(partial(writing.with_start, self.model), super().rows(encoded, batch_size))

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, _UNUSED_KEYS, "is not for a model with an encoder")
        reader, prefix = source_reader(dataset), "" if dataset.prompt else self._own_prefix()
        roles = (*reader.roles, *References.columns(dataset)[0])
        rows = open_rows(self.context, dataset, roles, labelled=labelled, further=reader.further, adapt=with_languages)
        references, tokenizer = References(dataset, rows), TextTokenizer(self.model, folder)
        length, most = choose_length(self.model, dataset, tokenizer.limit), dataset.max_new_tokens or DEFAULT_NEW_TOKENS
        if self.model.max_length and most + len(self.model.config[writing.START]) > self.model.max_length:
            raise UserError(
                f"{self.model.name} writes {self.model.max_length} tokens at most; lower dataset.max_new_tokens"
            )
        parts = template_parts(dataset.prompt or "")
        # With one column in the prompt, a script takes that text alone.
        has_one = sum(bool(name) for _, name in parts) == 1
        before, after = (
            (parts[0][0], "".join(text for text, _ in parts[1:])) if has_one and parts[0][1] else (prefix, "")
        )
        if labelled:
            writing.warn_if_not_greedy(self.context)
        if labelled and (source_language := getattr(tokenizer.loaded, "src_lang", None)):
            remedy = "If they are not, name a copy of the model with another `src_lang` in its tokenizer_config.json."
            message = f"The sources are marked as being in the language {source_language}"
            self.context.warn(Notice(code="source_language", message=message, remedy=remedy))

        def example(row: Row) -> Example | None:
            if not isinstance(source := reader.read(rows, row), str):
                raise ValueError("it holds chat messages, and this model takes a plain text")
            if not source.strip():
                return None
            feature, cut = tokenizer.feature([prefix + source], length)
            bare = (prefix + source).removeprefix(before).removesuffix(after)
            return Example([bare], references.references(row) or None, [feature], cut, references.group(row))

        method = {"max_length": length, "max_new_tokens": most, "before": before, "after": after, "decoding": "greedy"}
        return Plan(rows, references.labelled, example, method)

    def _own_prefix(self) -> str:
        """T5 does what the first words say, and its config lists those for each task."""
        tasks = self.model.config.get("task_specific_params") or {}
        own = [
            each["prefix"] for name, each in tasks.items() if name.startswith(self.model.task) and each.get("prefix")
        ]
        if len(own) > 1:
            raise UserError(
                f'{self.model.name} must be told its languages; set dataset.prompt, as in "{own[0]}{{COLUMN}}"'
            )
        return str(own[0] if own else self.model.config.get("prefix") or "")

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        decode = partial(load_tokenizer(self.model).decode, skip_special_tokens=True)
        return writing.writer(self.model, session, read_details(encoded)["method"]["max_new_tokens"], decode)

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        [(_, outputs)] = windows
        return {"answer": str(outputs["text"]).strip(), "is_cut": bool(outputs["is_cut"])}

    def scorer(self, details: Record) -> Scorer:
        return scorer_of(self.model.task)

    def score(self, encoded: Path) -> Quality:
        return writing.count_cut_outputs(self.context, super().score(encoded))

    def dataset_to_ship_from(self, folder: Path) -> Dataset:
        most = min(DEFAULT_NEW_TOKENS, (self.model.max_length or 2**31) // 2)
        return self.context.job.dataset or self.sample_dataset(folder, SAMPLE_TEXTS, prompt="text", max_new_tokens=most)

    def shipped(self, encoded: Path) -> Shipped:
        settings = picked(read_details(encoded)["method"], "max_length", "max_new_tokens", "before", "after")
        settings |= {"start": self.model.config[writing.START], "end_tokens": writing.ends_of(self.model)}
        settings["trust_remote_code"] = self.model.trust_remote_code
        usage = f"An input is a text, which the script puts after {settings['before']!r}." * bool(settings["before"])
        needed = ("transformers", "sentencepiece", "protobuf")
        return Shipped(
            script_beside(__file__), settings=settings, requirements=needed, usage=usage or "An input is a text."
        )
