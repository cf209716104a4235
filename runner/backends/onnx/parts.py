"""A model with an encoder and a decoder is two graphs. A backend builds each as it builds any other model.

The encoder takes the task's inputs, and gives `cross.N.key|value`: what each layer of the decoder attends to.
The decoder takes those, `decoder_input_ids` of the new tokens, `past.N.key|value`, and for a text its `attention_mask`.
It gives the last token's `logits`, the greedy `next_token` among those not suppressed, and `present.N.key|value`.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from runner.backends.onnx.artifacts import onnx_graph
from runner.backends.onnx.feeds import CROSS, DECODER, ENCODER, PAST, PRESENT, SOURCE_MASK, START, feed_for
from runner.contracts.backend import Backend, Examples
from runner.contracts.context import Context
from runner.contracts.signature import Batch, Signature, Tensor
from runner.core.errors import UserError
from runner.core.records import Artifact
from runner.models.artifact_files import artifact_files

_MODEL = "model"  # A folder of its own, so that the cache's manifest is not shipped with it.
# A row's cache for Whisper's smallest model takes 18 MB, and a calibrator holds all rows.
_DECODER_ROWS, _DECODER_STEPS = 16, 16
_SHORT_SOURCE = 12


def part_signatures(context: Context, signature: Signature) -> dict[str, Signature]:
    def cache(prefix: str, length: str) -> tuple[Tensor, ...]:
        names = (f"{prefix}{layer}.{part}" for layer in range(_cache_shape(context)[0]) for part in ("key", "value"))
        return tuple(Tensor(name, "float32", ("batch", "", length)) for name in names)

    source = tuple(tensor for tensor in signature.inputs if tensor.name != START)
    mask, cross = tuple(tensor for tensor in source if tensor.name == SOURCE_MASK), cache(CROSS, "sequence")
    takes = (Tensor(START, "int64", ("batch", "new")), *mask, *cross, *cache(PAST, "past"))
    gives = (
        Tensor("logits", "float32", ("batch",)),
        Tensor("next_token", "int64", ("batch",)),
        *cache(PRESENT, "total"),
    )
    return {
        ENCODER: replace(signature, inputs=source, outputs=cross, part=ENCODER),
        DECODER: replace(signature, inputs=takes, outputs=gives, part=DECODER),
    }


def parts_of(context: Context, signature: Signature, examples: Examples) -> dict[str, tuple[Signature, Examples]]:
    signatures = part_signatures(context, signature)

    def source(batch: Batch) -> Batch:
        return {name: array for name, array in batch.items() if name != START}

    rows = examples.calibration
    of_encoder = Examples(
        synthetic=lambda count, length: source(examples.synthetic(count, length)),
        calibration=rows and (lambda: map(source, rows())),
        rows_by_length=examples.rows_by_length,
    )
    of_decoder = Examples(partial(_synthetic_step, context, examples), rows_by_length=examples.rows_by_length)
    plain = {ENCODER: (signatures[ENCODER], of_encoder), DECODER: (signatures[DECODER], of_decoder)}
    steps = rows and (lambda: _real_steps(context, plain, islice(rows(), _DECODER_ROWS)))
    return plain | {DECODER: (signatures[DECODER], replace(of_decoder, calibration=steps))}


def build_parts(backend: Backend, signature: Signature, examples: Examples) -> Artifact:
    """A folder with one folder for each part."""
    context = backend.context
    if context.own_graph:
        raise UserError("a model with an encoder and a decoder runs only from our own export; remove the .onnx file")
    parts = parts_of(context, signature, examples)
    contexts = _with_own_exclusions(context, parts)
    built = {name: type(backend)(contexts[name]).build(*parts[name]) for name in parts}

    def make(folder: Path) -> dict[str, Any]:
        for name, artifact in built.items():
            (inner := folder / _MODEL / name).mkdir(parents=True)
            for file in set(artifact_files(artifact, folder)):  # Copies: onnx refuses weights that have a second link.
                shutil.copyfile(file, inner / file.name)
        return {}

    entry = context.cache.get("joined", {name: each.details["digest"] for name, each in built.items()}, make)
    details: dict[str, Any] = {name: each.details | {"file": Path(each.path).name} for name, each in built.items()}
    size_mb = sum(each.size_mb or 0 for each in built.values())
    return Artifact(path=str(entry.folder / _MODEL), size_mb=size_mb, cached=entry.cached, details=details)


def part_artifact(artifact: Artifact, name: str) -> Artifact:
    return Artifact(path=str(Path(artifact.path, name, artifact.details[name]["file"])), details=artifact.details[name])


def empty_cache(context: Context, rows: int) -> Batch:
    layers, heads, width = _cache_shape(context)
    names = (f"{PAST}{layer}.{part}" for layer in range(layers) for part in ("key", "value"))
    return {name: np.zeros((rows, heads, 0, width), np.float32) for name in names}


def _cache_shape(context: Context) -> tuple[int, int, int]:
    """The decoder's layers, its heads, and the width of each. T5 has its own names for them."""
    config = context.model.config
    with suppress(KeyError):
        return config["num_decoder_layers"], config["num_heads"], config["d_kv"]
    with suppress(KeyError):
        heads = config["decoder_attention_heads"]
        return config["decoder_layers"], heads, config["d_model"] // heads
    raise UserError(
        f'{context.model.name} is neither like T5 nor like BART, so it is not exported; use backend = "pytorch"'
    )


def _synthetic_step(context: Context, examples: Examples, rows: int, length: int) -> Batch:
    """The length also chooses how many tokens are past and new, so that checks meet first steps and later ones."""
    whole, random = examples.synthetic(rows, length), np.random.default_rng(0)
    past, new = {8: (2, 3), 5: (0, 2)}.get(length, (min(length, 20), 1))
    source = length if SOURCE_MASK in whole else _SHORT_SOURCE + length
    batch: Batch = {START: random.integers(3, context.model.vocab_size // 2, (rows, new))}
    batch |= {name: array for name, array in whole.items() if name == SOURCE_MASK}
    for prefix, size in ((CROSS, source), (PAST, past)):
        for name, empty in empty_cache(context, rows).items():
            batch[name.replace(PAST, prefix)] = random.standard_normal(
                (*empty.shape[:2], size, empty.shape[3]), np.float32
            )
    return batch


def _real_steps(
    context: Context, parts: dict[str, tuple[Signature, Examples]], rows: Iterator[Batch]
) -> Iterator[Batch]:
    """For each row, one step over all the first tokens that the plain model writes."""
    from runner.backends.onnx.cpu_session import plain_session

    def opened(name: str) -> Callable[[Batch], Batch]:
        session = plain_session(Path(onnx_graph(context, *parts[name]).path), context.threads)
        names = [output.name for output in session.get_outputs()]
        return lambda batch: dict(zip(names, session.run(None, feed_for(session.get_inputs(), batch)), strict=True))

    encode, decode = opened(ENCODER), opened(DECODER)
    for row in rows:
        step = {name: row[name] for name in (START, SOURCE_MASK) if name in row} | encode(row) | empty_cache(context, 1)
        for _ in range(_DECODER_STEPS):
            step[START] = np.hstack([step[START], decode(step)["next_token"][:, None]])
        yield step


def _with_own_exclusions(context: Context, parts: dict[str, tuple[Signature, Examples]]) -> dict[str, Context]:
    """Each part gets the rules that match in it. `encoder` and `decoder` leave a whole part as it is."""
    experiment = context.job.experiment
    settings = getattr(experiment, "quantization", None)
    if not (settings and settings.exclude):
        return dict.fromkeys(parts, context)
    from runner.backends.onnx import exclusions, graphs

    own, unmatched = {}, {rule for rule in settings.exclude if rule not in parts}
    for name in parts:
        graph, rules = graphs.load(Path(onnx_graph(context, *parts[name]).path)).graph, []
        for rule in (rule for rule in settings.exclude if rule not in parts):
            with suppress(UserError):
                rules += [rule] if exclusions.matching_nodes(graph, rule) else []
        unmatched -= set(rules)
        quantization = None if name in settings.exclude else settings.model_copy(update={"exclude": tuple(rules)})
        job = context.job.model_copy(
            update={"experiment": experiment.model_copy(update={"quantization": quantization})}
        )
        own[name] = replace(context, assignment=context.assignment.model_copy(update={"job": job}))
    if unmatched:
        raise UserError(f"exclude = `{min(unmatched)}` matches no node of the encoder or the decoder; correct it")
    if parts.keys() <= set(settings.exclude):
        raise UserError("no node would be quantized: `exclude` covers them all; narrow it")
    return own
