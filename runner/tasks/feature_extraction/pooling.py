"""Turns the states of a text's tokens into its embedding, as the model's sentence-transformers files say."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.context import Context
from runner.contracts.signature import Array
from runner.core.errors import UserError
from runner.core.records import Notice
from runner.spec.heads import MODULES
from runner.tasks.feature_extraction.traits import lacks_modules

_DENSE = "dense.npz"
_OWN_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}  # As sentence-transformers looks.


def _mean(states: Array, weights: Array, power: float = 1) -> Array:
    """The weighted sum of each row's states, over the sum of the weights to this power."""
    return np.einsum("bsh,bs->bh", states, weights / weights.sum(1)[:, None] ** power)  # type: ignore[no-any-return]


# Each takes the states and the mask of a batch that is padded on the right.
_MODES: dict[str, Callable[[Array, Array], Array]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.max(axis=1, where=mask[..., None] > 0, initial=-np.inf),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask, power=0.5),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(axis=1)),
    "lasttoken": lambda states, mask: states[np.arange(len(states)), mask.sum(axis=1) - 1],
}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda values: values,
    "Tanh": np.tanh,
    "ReLU": lambda values: np.maximum(values, 0),
}


class Pooling:
    """The mean, for a model that has no such files."""

    modes: tuple[str, ...] = ("mean",)  # Several are joined end to end.
    # What follows pooling, in order: `Normalize`, or `Dense` with its folder and its activation.
    layers: Sequence[tuple[str, str, str]] = ()
    max_length: int | None = None
    lower_case = False
    prompts: Mapping[str, str] = {}  # The model's own, by role. That under "" is its default.
    pools_prompt = True
    is_dot_product = False  # Whether it was trained for that, and not for the cosine.
    width: int | None = None  # An embedding is cut to so many values.

    def __init__(self, model: Model) -> None:
        self._model, folder = model, Path(model.folder)
        self.tokenizer_options: dict[str, Any] = {}
        source = "the default, as the model has no sentence-transformers files"
        if (folder / MODULES).is_file() or lacks_modules(folder):
            source = MODULES
            try:
                self._read(folder)
            except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                raise UserError(
                    f"the sentence-transformers files of {model.name} cannot be followed ({error}); save or download "
                    f"the model again, or remove all of those files from a copy of it to take the mean of its tokens"
                ) from error
        steps = ", ".join(["+".join(self.modes), *(kind.lower() for kind, _, _ in self.layers)])
        self.method = {"pooling": steps, "pooling_from": source}

    def _read(self, folder: Path) -> None:
        modules = [(module["type"].rpartition(".")[2], module["path"]) for module in _json(folder / MODULES)]
        kinds = [kind for kind, _ in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
            raise ValueError(f"its modules are {', '.join(kinds)}, and only Dense and Normalize may follow Pooling")
        pooling = _json(folder / modules[1][1] / "config.json")
        # Early releases named this file after the architecture, as in sentence_roberta_config.json.
        text: dict[str, Any] = next(map(_json, sorted(folder.glob("sentence_*_config.json"))), {})
        general = _json(folder / "config_sentence_transformers.json", {})
        default = {"": general["prompts"][name]} if (name := general.get("default_prompt_name")) else {}
        self.prompts = {role: text for role, text in (dict(general.get("prompts") or {}) | default).items() if text}
        self.pools_prompt = pooling.get("include_prompt", True)
        self.is_dot_product = general.get("similarity_fn_name") == "dot"
        if "" in self.prompts and not self.pools_prompt:
            raise ValueError("it leaves its prompt out of the pooling")
        self.layers = [(kind, at, _activation(folder / at) if kind == "Dense" else "") for kind, at in modules[2:]]
        self.tokenizer_options = options = text.get("processor_kwargs") or text.get("tokenizer_args") or {}
        options.pop("trust_remote_code", None)  # Only the spec may grant that.
        self.modes, self.lower_case = _modes(pooling), bool(text.get("do_lower_case"))
        self.max_length = int(options.get("model_max_length") or text.get("max_seq_length") or 0) or None
        self.width = int(general.get("truncate_dim") or 0) or None

    def prefix(self, context: Context, role: Literal["query", "document"], *, for_similarity: bool = False) -> str:
        """The experiment's, else the dataset's, else the model's own."""
        job, name = context.job, self._model.name
        stated = (getattr(each, role, None) for each in (job.experiment.prefixes, job.dataset and job.dataset.prefixes))
        own = map(self.prompts.get, ("", "sts", "query") if for_similarity else (*_OWN_NAMES[role], ""))
        found = next((text for text in (*stated, *own) if text is not None), None)
        if found and not self.pools_prompt:
            raise UserError(f'{name} leaves a prefix out of its pooling, which we cannot; set prefixes.{role} = ""')
        if found is None and role == "query" and re.search(r"(^|[/_-])e5([/_-]|$)", name.lower()):
            message = f"{name} is named as E5 models are, which need prefixes that its files do not give"
            remedy = 'Set prefixes = { query = "query: ", document = "passage: " }, or query = "" for none.'
            context.warn(Notice(code="no_prefixes", message=message, remedy=remedy))
        return found or ""

    def text(self, text: str, prefix: str) -> str:
        return (prefix + text).lower() if self.lower_case else prefix + text

    def save_weights(self, encoded: Path) -> None:
        """Those of the dense layers, so that `embedder` needs no torch."""
        from transformers.modeling_utils import load_state_dict

        weights: dict[str, Any] = {}
        for index, (kind, path, _) in enumerate(self.layers):
            if kind != "Dense":
                continue
            files = (Path(self._model.folder, path, name) for name in ("model.safetensors", "pytorch_model.bin"))
            if not (file := next(filter(Path.is_file, files), None)):
                raise UserError(f"{self._model.name} has no weights in {path}; save or download the model again")
            weights |= {f"{index}.{name}": value.float().numpy() for name, value in load_state_dict(str(file)).items()}
        np.savez(encoded / _DENSE, **weights)

    def shipped(self, encoded: Path) -> tuple[dict[str, Path], dict[str, Any]]:
        """The files and the settings with which a script embeds a text."""
        files = {"embedding.py": Path(__file__).with_name("shipped_embedding.py"), _DENSE: encoded / _DENSE}
        layers = [(kind, activation) for kind, _, activation in self.layers]
        return files, {"pooling": self.modes, "layers": layers, "lower_case": self.lower_case, "width": self.width}

    def embedder(self, encoded: Path) -> Callable[[Array, Array], Array]:
        with np.load(encoded / _DENSE) as saved:
            weights = dict(saved)

        def embed(states: Array, mask: Array) -> Array:
            values = np.concatenate([_MODES[mode](states, mask) for mode in self.modes], axis=1)
            for index, (kind, _, activation) in enumerate(self.layers):
                if kind == "Dense":
                    product = values @ weights[f"{index}.linear.weight"].T
                    values = _ACTIVATIONS[activation](product + weights.get(f"{index}.linear.bias", 0))
                else:
                    values = values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-12)
            return values[:, : self.width].astype(np.float32)

        return embed


def _modes(config: dict[str, Any]) -> tuple[str, ...]:
    """Newer files name the modes, and older ones have a flag for each."""
    flags = {key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on}
    named = config.get("pooling_mode") or [mode for mode in _MODES if flags & {mode, f"{mode}_token", f"{mode}_tokens"}]
    modes = (named,) if isinstance(named, str) else tuple(named)
    if not modes or not set(modes) <= _MODES.keys():
        raise ValueError(f"its pooling is none of {', '.join(_MODES)}")
    return modes


def _activation(folder: Path) -> str:
    config = _json(folder / "config.json")
    if config.get("use_residual"):
        raise ValueError(f"{folder.name} has a residual connection")
    name: str = config.get("activation_function", "Tanh").rpartition(".")[2]
    if name not in _ACTIVATIONS:
        raise ValueError(f"{folder.name} uses {name}, which is none of {', '.join(_ACTIVATIONS)}")
    return name


def _json(file: Path, default: Any = None) -> Any:
    return json.loads(file.read_bytes()) if default is None or file.is_file() else default
