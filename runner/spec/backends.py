"""Finds the options of a backend by its name."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from runner.spec.experiment import Experiment
from runner.spec.fields import clean_keys
from runner.spec.onnxruntime import OnnxRuntime
from runner.spec.pytorch import PyTorch

BACKENDS: dict[str, type[Experiment]] = {"pytorch": PyTorch, "onnxruntime": OnnxRuntime}


def options_of(table: Mapping[str, Any]) -> type[Experiment]:
    """The class that validates an `[[experiment]]` table."""
    given = clean_keys(table)
    if "backend" not in given:
        misspelt = get_close_matches("backend", given, n=1)
        hint = f"unknown key `{misspelt[0]}`; did you mean `backend`? It is" if misspelt else "needs a `backend`,"
        raise ValueError(f"{hint} one of: {', '.join(BACKENDS)}")
    name = str(given["backend"]).strip().lower()
    if name not in BACKENDS:
        nearest = get_close_matches(name, BACKENDS, n=1, cutoff=0)[0]
        raise ValueError(f"unknown backend `{name}`; did you mean `{nearest}`? There are: {', '.join(BACKENDS)}")
    return BACKENDS[name]


def _with_backend(value: Any, info: ValidationInfo) -> Any:
    return options_of(value).model_validate(value, context=info.context) if isinstance(value, Mapping) else value


AnyExperiment = Annotated[SerializeAsAny[Experiment], BeforeValidator(_with_backend)]
