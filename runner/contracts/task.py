"""What a task does: rows to inputs, outputs to predictions, per-example scores. It knows no backend."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.backend import Session
from runner.contracts.context import Context
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature
from runner.core.errors import UserError
from runner.core.records import Quality
from runner.spec.dataset import Dataset

# Two files that `Task.encode` may leave in its folder, and that the defaults below then use.
EXAMPLES = "examples.jsonl"  # An object for each example, whose `inputs` are its one or two texts or lists of words.
TOKENIZER = "tokenizer.json"  # It is timed, and shipped with the model.


class Task(ABC):
    """Only `describe` and `encode` may import transformers or datasets: the rest runs where torch must not load."""

    default_batch_size = 1
    takes_own_score = False  # Whether `score` applies `dataset.score`.
    sample_rows: Sequence[Mapping[str, Any]] = ()  # Made-up rows, on which an export is proven if there is no dataset.

    def __init__(self, context: Context) -> None:
        self.context = context
        self.model = context.model

    @property
    def batch_size(self) -> int:
        """The rows that `predict` passes to the model at once."""
        job = self.context.job
        return (job.dataset and job.dataset.batch_size) or job.traits.rows_at_once(job) or self.default_batch_size

    def describe(self) -> Model:
        """The model, with any facts added that only this task needs. Raises UserError if the model cannot do it."""
        if not self.model.vocab_size:
            raise UserError(f"{self.model.name} has no vocabulary, and {self.model.task} reads text; correct `task`")
        return self.model

    @abstractmethod
    def signature(self) -> Signature:
        """The model's class, inputs and outputs, which is all that a backend is told."""

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        """Seeded random inputs, the same in every process. With `padded`, the last row is half padding."""
        random = np.random.default_rng(self.context.job.seed)
        size = (batch_size, sequence_length)
        # Special tokens lie at either end of most vocabularies, and some change what a model does.
        margin = self.model.vocab_size // 4
        tokens = random.integers(margin, self.model.vocab_size - margin, size, dtype=np.int64)
        mask = np.ones(size, np.int64)
        length = (sequence_length + 1) // 2 if padded else sequence_length
        end = self.model.config.get("eos_token_id")
        if isinstance(end, int) and self.model.config.get("is_encoder_decoder"):
            tokens[:-1, -1] = tokens[-1, length - 1] = end  # BART classifies from this token.
        tokens[-1, length:], mask[-1, length:] = self.model.pad_id, 0
        known = {"input_ids": tokens, "attention_mask": mask}
        return {tensor.name: known.get(tensor.name, np.zeros(size, np.int64)) for tensor in self.signature().inputs}

    def timed(self, session: Session, *, is_real: bool) -> Session:
        """The session whose `bind` is timed, where a task's one call is more than a forward pass."""
        return session

    def work_of_row(self, batches: Sequence[Batch], *, is_real: bool) -> tuple[float, str]:
        """How much such a call gets done for each row, and the unit of that per second."""
        return 1, "samples/s"

    def length_of(self, batch: Batch) -> int:
        """The `sequence_length` of a batch; 1 where there is none."""
        inputs = self.signature().inputs
        places = (
            (each.name, each.dynamic_axes.index("sequence")) for each in inputs if "sequence" in each.dynamic_axes
        )
        return max((batch[name].shape[axis] for name, axis in places), default=1)

    def training_targets(self, batch: Batch) -> Batch:
        """Seeded random labels for `batch`, under the keywords that `training_loss` takes."""
        raise UserError(f"the task {self.model.task} has no loss to train on; choose another `task` or `scenario`")

    def training_loss(self, forward: Callable[..., Any], tensors: dict[str, Any]) -> Any:
        """The loss of the torch model `forward` on a batch and its `training_targets`."""
        return forward(**tensors).loss

    @abstractmethod
    def encode(self, dataset: Dataset, folder: Path, *, labelled: bool = True) -> dict[str, Any]:
        """Read and tokenize `dataset` into `folder`, which is cached. Returns JSON details."""

    def scoring_modules(self, encoded: Path) -> tuple[str, ...]:
        """The modules that `score` imports for these rows. They are looked for, and imported, ahead of it."""
        return ()

    def example_inputs(self, encoded: Path) -> Iterator[list[Any]]:
        """What each encoded example was made from, so that examples can be counted and told apart."""
        if (encoded / EXAMPLES).is_file():
            with (encoded / EXAMPLES).open() as lines:
                yield from (json.loads(line)["inputs"] for line in lines)

    def tokenizer_rows(self, inputs: list[Any]) -> list[Any]:
        """The rows that one example's inputs give the tokenizer: each a text, a pair of texts, or a list of words."""
        return [inputs[0] if len(inputs) == 1 else tuple(inputs)]

    def label_names(self, encoded: Path) -> list[str] | None:
        """The name of each output, as `dataset.label_map` has it, to ship. None where outputs are not classes."""
        return None

    def dataset_to_ship_from(self, folder: Path) -> Dataset | None:
        """Whose settings and first examples are exported. Without one in the spec, it writes a sample into `folder`."""
        if self.context.job.dataset or not self.sample_rows:
            return self.context.job.dataset
        return self.sample_dataset(folder, self.sample_rows)

    def sample_dataset(self, folder: Path, rows: Sequence[Mapping[str, Any]], **keys: Any) -> Dataset:
        (file := folder / "sample.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return Dataset(path=str(file), **keys)

    def shipped(self, encoded: Path) -> Shipped | None:
        """The script that goes from a raw input to its answer without evenbench. None if it has none."""
        return None

    def shipped_examples(self, session: Session, folder: Path, count: int) -> list[tuple[Any, Any]]:
        """Some raw inputs of that script, each with its answer as it is scored. Files that they name go in `folder`."""
        return []

    @abstractmethod
    def rows(self, encoded: Path, batch_size: int) -> Iterator[Batch]:
        """Whole batches of the encoded inputs, in a seeded random order, each padded to its longest row."""

    @abstractmethod
    def scored_size(self, encoded: Path) -> tuple[int, int]:
        """The most rows, and the most tokens in a row, that `predict` passes to the model at once."""

    @abstractmethod
    def predict(self, encoded: Path, session: Session) -> None:
        """Pass all encoded inputs through `session`, and keep what `score` needs in the context's scratch folder."""

    @abstractmethod
    def score(self, encoded: Path) -> Quality:
        """Score the predictions, and compare them with the baseline's if the assignment names its folder.

        Leaves in the scratch folder the per-example statistics that the host resamples for `score_delta`.
        """
