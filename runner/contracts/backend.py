"""What a backend does: build an artifact, load it, call it. It knows no task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from runner.contracts.context import Context
from runner.contracts.profile import Span
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Array, Batch, Signature
from runner.core.errors import UserError
from runner.core.records import Artifact, Runtime


@dataclass(frozen=True)
class Examples:
    """Inputs for building."""

    # Random inputs of a batch size and a length. In a batch of several rows, the last is padded.
    synthetic: Callable[[int, int], Batch]
    # Real rows, one to a batch and so unpadded. None unless the experiment asks for calibration rows.
    calibration: Callable[[], Iterable[Batch]] | None = None
    # The batches of a size that `sequence_length = "dataset"` times. None without a dataset.
    timed_rows: Callable[[int], Iterable[Batch]] | None = None
    # For each length that is timed or scored, with any new tokens: the most rows at it. An image's length is 1.
    rows_by_length: Callable[[], dict[int, int]] = dict


class Session(ABC):
    """A loaded model."""

    @abstractmethod
    def runtime(self) -> Runtime:
        """What it really got, read back from the library."""

    @abstractmethod
    def bind(self, batch: Batch) -> Callable[[], Any]:
        """Put inputs in the backend's format and on its device. What is returned is the timed region.

        That call runs the model once and waits for the device. It may be repeated.
        """

    @abstractmethod
    def to_numpy(self, returned: Any) -> Batch:
        """The signature's outputs, from what a bound call returned. Floats are fp32."""

    def run(self, batch: Batch) -> Batch:
        return self.to_numpy(self.bind(batch)())

    def bind_generate(self, batch: Batch, new_tokens: int) -> Callable[[Callable[[], None]], Array]:
        """For a stateful signature, and a left-padded batch: a call that greedily generates exactly `new_tokens`.

        The call takes `on_token`, and calls it as soon as each step's tokens are known and the device has finished.
        It returns the new tokens, batch x new_tokens.
        """
        raise NotImplementedError

    def bind_decode(self, batch: Batch, most: int, ends: Sequence[int]) -> Callable[[Callable[[], None]], Array]:
        """For a signature with `decoding`: as `bind_generate`, but it stops once each row has written one of `ends`."""
        raise UserError("this backend cannot run a model with an encoder and a decoder; choose another")

    def last_logits(self, batch: Batch, count: int) -> Array:
        """For a stateful signature: the logits of the last `count` tokens. Override it to spare the others' memory."""
        return self.run(batch)["logits"][:, -count:]

    def profile(self) -> AbstractContextManager[list[Span]]:
        """Profile the calls within. Afterwards the list has their spans. The assignment says `is_profiled`."""
        raise UserError("this backend has no profiler that evenbench can read; name other experiments with --only")

    def allocator_peaks(self) -> tuple[int, int] | None:
        """The most device bytes allocated and reserved since the last call of this, where the library tells."""
        return None


class Backend(ABC):
    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def preload(self) -> None:
        """Import what `load` needs. Launches are forked from this process: no CUDA, no thread pool, no weights."""

    @abstractmethod
    def versions(self) -> dict[str, str]:
        """Those of the libraries that affect results. Raises UserError, naming the extra, if one is missing."""

    @abstractmethod
    def build(self, signature: Signature, examples: Examples) -> Artifact:
        """Make what will be loaded, through the context's cache. With that cached, nothing heavy is imported."""

    @abstractmethod
    def load(self, artifact: Artifact, signature: Signature) -> Session: ...

    def shipped(self, artifact: Artifact, signature: Signature) -> Shipped | None:
        """What runs the artifact without evenbench in a folder that holds it. None if nothing does."""
        return None

    def triton_config(self, artifact: Artifact, signature: Signature) -> str:
        """The `config.pbtxt` with which Triton Inference Server runs the artifact as `model.onnx`."""
        raise UserError('a Triton repository is written only for backend = "onnxruntime"; leave out --triton')
