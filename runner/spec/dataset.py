"""The `[dataset]` table: what quality is measured on."""

import codecs
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    StringConstraints,
    model_serializer,
    model_validator,
)

from runner.spec.fields import (
    Amount,
    Count,
    Function,
    Hyphenated,
    Location,
    Lower,
    Several,
    Table,
    Text,
    Whole,
    is_local,
)
from runner.spec.prompts import Pattern, Shots, Template, Verbatim

# The keys that only some values of `scoring` take.
_OF_PROMPTS = ("prompt", "chat", "system", "shots")
_SCORING_KEYS = {
    "perplexity": ("max_tokens", "stride"),
    "choices": (*_OF_PROMPTS, "choices"),
    "answers": (*_OF_PROMPTS, "max_new_tokens", "stop", "extract"),
    "lm-eval": ("chat", "system", "shots", "metric"),
}
_PROMPTING_KEYS = {key for scoring, keys in _SCORING_KEYS.items() if scoring != "perplexity" for key in keys}
# A scoring whose library brings its own data. It is also the name of that extra, which our images lack. The function
# fetches the data, and gives its digest.
_OWN_DATA = {"lm-eval": "runner.tasks.text_generation.harness.tasks:digest"}
DEFAULT_NEW_TOKENS = 128
_LATER_COLUMNS = ("reference", "query", "document", "audio", "group")
# Other tasks read these too, so without `scoring` they are checked once the task is known.
WRITING_KEYS = (*_OF_PROMPTS, "max_new_tokens", "stop")
# Writing these out changes nothing.
IMPLIED = {"scoring": "perplexity", "chat": False, "max_new_tokens": DEFAULT_NEW_TOKENS}
# What says how a source is read, and so holds for its other rows too, but not for another source.
SOURCE_KEYS = ("config", "revision", "encoding", "header", "quotes")


def _number_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"`{name}` is not an encoding; give one such as utf-8, cp1252 or shift_jis") from None
    return codecs.lookup(name).name


def _stretch(part: tuple[float, ...]) -> tuple[float, ...]:
    if len(part) != 2 or not part[0] < part[1] <= 1:
        raise ValueError("must be a start and a larger end between 0 and 1, such as [0.5, 1] for the second half")
    return part


Part = Annotated[Several[Amount], AfterValidator(_stretch)]
Exact = Annotated[str, StringConstraints(strip_whitespace=False)]
Name = Annotated[Text, BeforeValidator(_number_as_text)]
Column = Annotated[str, BeforeValidator(_number_as_text)]


class Columns(Table):
    """The column for each role, by name, or by number from 1 in a file with no header."""

    text: Name | None = Field(None, description="The text to classify, embed or continue.")
    text_pair: Column | None = Field(None, description='The second text of a pair; `""` for none.')
    label: Column | None = Field(None, description='The class, number or list of classes; `""` for no labels.')
    image: Name | None = Field(None, description="Image classification: the image.")
    tokens: Name | None = Field(None, description="Token classification: the words of a sentence.")
    tags: Column | None = Field(None, description='Token classification: a tag for each word; `""` for no labels.')
    question: Name | None = Field(None, description="Question answering: the question.")
    context: Name | None = Field(None, description="Question answering: the passage.")
    answers: Column | None = Field(None, description='Question answering: the right answers; `""` for no labels.')
    reference: Column | None = Field(
        None, description='The right answer, translation, summary or transcript; `""` for none.'
    )

    query: Name | None = Field(None, description="Retrieval and ranking: the query.")
    document: Name | None = Field(None, description="Retrieval and ranking: a document, or a list of them.")
    audio: Name | None = Field(None, description="Speech: the clip, or its path from the table's folder.")
    group: Column | None = Field(
        None,
        description='Translation and summarization: the document that a row is from; `""` if rows are independent.',
    )

    @model_serializer(mode="wrap")
    def _without_unset_reference(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Fingerprints hash this, and those of specs that are older than the key must stay as they were."""
        return {key: value for key, value in handler(self).items() if value is not None or key not in _LATER_COLUMNS}


class Prefixes(Table):
    """What an embedder expects before each text. One that is left out is the model's own."""

    query: Exact | None = Field(None, description="Before a query, and before both texts of a similarity.")
    document: Exact | None = Field(None, description="Before a document.")


class OwnScore(Table):
    """A metric of your own, which takes the place of the task's. It is the mean over the examples."""

    function: Function = Field(
        description="`file.py:function`, which takes one answer and its label, and gives a number."
    )
    higher_is_better: bool = Field(description="Which way is better.")
    scale: Annotated[Literal["share", "amount"], Lower] = Field(
        "share", description="A share lies between 0 and 1, and changes by points. An amount changes by percent."
    )


class Dataset(Table):
    """The data to score on. Leave it out to measure speed only."""

    default_splits: ClassVar[tuple[str, ...]] = ("validation", "test")

    path: Location = Field(description="A Hub id, a folder or a file. For `lm-eval`, a task's name or its YAML file.")
    config: Text | None = Field(None, description="The dataset's configuration, where it has several.")
    split: Text | None = Field(None, description="The split. Default: `validation`, `test` or the only one.")
    revision: Text | None = Field(None, description="A branch, tag or commit of a Hub dataset.")
    encoding: Annotated[Text, AfterValidator(_known_encoding)] | None = Field(
        None, description="A text file's encoding. Default: detected."
    )
    header: bool | None = Field(None, description="Whether a CSV or TSV file names its columns. Default: detected.")
    quotes: bool | None = Field(
        None, description="Whether quotes in a CSV or TSV file enclose cells, or are plain text. Default: detected."
    )
    part: Part | None = Field(
        None, description="Keep this stretch of a seeded random order of the rows, such as `[0.5, 1]`, before `limit`."
    )
    limit: Count | None = Field(None, description="Score the first rows only.")
    shuffle: bool = Field(False, description="With `limit`, take a seeded sample instead of the first rows.")
    columns: Columns = Field(
        default_factory=Columns, description="The column for each role. Inferred where that is unambiguous."
    )
    labels: tuple[Name, ...] | None = Field(
        None, min_length=1, description="Label names in id order, where the data has none."
    )
    label_map: dict[str, Name] = Field({}, description="The data's name for each of the model's labels.")
    no_label: Several[Name] | None = Field(
        None, description="The values that mark a row with no label, such as `[-1]`; `[]` for none. Default: detected."
    )
    unanswerable: bool | None = Field(
        None, description="Whether the model may give no answer to a question. Default: if the data has such questions."
    )
    metrics: Several[Location] = Field((), description="Further metrics: `evaluate` modules, by Hub id or folder.")
    metric_options: dict[str, dict[str, JsonValue]] = Field(
        {}, description="Keyword arguments for an `evaluate` module, under the last part of its name."
    )
    prefixes: Prefixes | None = Field(None, description="For embeddings. Default: the model's own.")
    language: Text | None = Field(
        None, description="What is spoken, as `en`; or for a model of many languages, the one to translate into."
    )
    image_size: Several[Count] | None = Field(
        None, min_length=2, max_length=2, description="Detection: the shortest and the longest edge, as `[480, 800]`."
    )
    score: OwnScore | None = Field(None, description="Score by a function of your own.")
    tolerance: Amount | None = Field(
        None, gt=0, description="For `custom`: outputs agree within this share of their spread. Default: 0.05."
    )
    batch_size: Count | None = Field(None, description="Rows per batch while scoring. Default: the task's.")
    max_length: Count | None = Field(None, description="Tokens per example or window. Default: the task's.")
    stride: Whole | None = Field(
        None,
        description="For answers and entities, the tokens that neighbouring windows share. "
        "For perplexity, the tokens from one window's start to the next.",
    )
    max_tokens: Count | None = Field(None, description="Perplexity only: score the first tokens only.")
    scoring: Annotated[Literal["perplexity", "choices", "answers", "lm-eval"], Hyphenated] | None = Field(
        None, description="Text generation only: what is scored. Default: `perplexity`."
    )
    prompt: Template | None = Field(
        None, description="The question: a text with columns in braces, or the name of a column of texts or messages."
    )
    chat: bool | None = Field(
        None, description="Put the question through the model's chat template. Default: for messages, or with `system`."
    )
    system: Verbatim | None = Field(None, description="A system message, for a chat template.")
    shots: Shots | None = Field(None, description="Solved examples, which precede each question.")
    choices: Several[Name] | None = Field(
        None, min_length=1, description="For choices: a column for each, or one column of lists."
    )
    max_new_tokens: Count | None = Field(None, description="The most tokens to write. Default: 128; for speech, 224.")
    stop: Several[Verbatim] | None = Field(
        None, description="For answers: texts that end an output. Default: a blank line, after `shots` without `chat`."
    )
    extract: Pattern | None = Field(
        None, description="For answers: a regular expression whose first match, or its group, is the answer."
    )

    metric: Text | None = Field(
        None, description="For `lm-eval`: which of the task's metrics is the score, as `acc_norm`. Default: its first."
    )

    @property
    def own_data(self) -> str | None:
        """`module:function` that fetches its data and gives a digest, if our readers do not read it."""
        return _OWN_DATA.get(self.scoring or "")

    def shot_rows(self) -> "Dataset | None":
        """Its `shots`, as data that is read as it is."""
        if not (shots := self.shots) or self.own_data:
            return None
        path = shots.path or self.path
        shared = (
            "columns",
            "labels",
            "no_label",
            *(SOURCE_KEYS if path == self.path else ("encoding", "header", "quotes")),
        )
        keys = {key: getattr(self, key) for key in shared}
        return ShotData.model_construct(path=path, split=shots.split, limit=shots.count, **keys)

    @model_serializer(mode="wrap")
    def _without_unset_prompting(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Fingerprints hash this, and those of specs that are older than these keys must stay as they were."""
        later = {"scoring", "score", "tolerance", "prefixes", "language", "image_size", *_PROMPTING_KEYS}
        return {key: value for key, value in handler(self).items() if value is not None or key not in later}

    @model_validator(mode="after")
    def _keys_suit_the_scoring(self) -> Self:
        special = {*_PROMPTING_KEYS, *(_SCORING_KEYS["perplexity"] if self.scoring else ())}
        special -= set() if self.scoring else set(WRITING_KEYS)
        for key in sorted(special.difference(_SCORING_KEYS[self.scoring or "perplexity"])):
            if getattr(self, key) is not None:
                takers = " or ".join(f'"{name}"' for name, keys in _SCORING_KEYS.items() if key in keys)
                raise ValueError(f"`{key}` is only for scoring = {takers}; set that, or remove `{key}`")
        if self.scoring == "choices" and not self.choices:
            raise ValueError('scoring = "choices" needs their columns; add some, as in choices = ["a", "b"]')
        if self.own_data and (self.columns != Columns() or (self.shots and (self.shots.path or self.shots.split))):
            raise ValueError("the task names its columns and the source of its shots; give only shots = { count = N }")
        if self.system and self.chat is False:
            raise ValueError("`system` needs the chat template; remove it, or chat = false")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "://" in self.path or (self.shots and "://" in (self.shots.path or "")):
            raise ValueError("path is a URL; give a Hub id such as stanfordnlp/sst2, or download the file")
        if self.revision and is_local(self.path):
            raise ValueError("revision is for Hub datasets, and path is local; remove it")
        if stray := set(self.metric_options) - set(map(module_name, self.metrics)):
            raise ValueError(f"metric_options names `{min(stray)}`, which is not in metrics; add it there")
        return self


class ShotData(Dataset):
    """The rows of `Dataset.shots`."""

    default_splits: ClassVar[tuple[str, ...]] = ("train", "dev")


def module_name(location: str) -> str:
    """The short name of an `evaluate` module."""
    return location.rstrip("/").rpartition("/")[2].removesuffix(".py")
