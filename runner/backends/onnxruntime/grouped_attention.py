"""Traces a decoder so that each attention becomes one GroupQueryAttention node, which also keeps that layer's cache.

transformers lets a caller supply the attention function. Ours is given the new tokens' queries, keys and values after
the model has normed and rotated them, so no pattern is matched, and all else stays the model's own.
On a CPU, the dozens of small nodes that reshape and rotate take a third of a small model's step. So where a model's
attention is known to be Llama's, the operator does that too.
`onnx/feeds.py` describes the graph's inputs.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from runner.backends.onnx.feeds import PAST, PRESENT, TOTAL_LENGTH, prompt_feed
from runner.contracts.backend import Examples
from runner.contracts.context import Context
from runner.core.errors import UserError

_NAME = "onnxruntime_grouped_query"
_HEAD_MULTIPLE = 8  # The operator's kernels demand it, on every device.
_KINDS_OF_LAYER = {"full_attention", "sliding_attention"}
# These project, rotate whole heads by their halves, and attend, with nothing between. The frequencies must be fixed.
_LIKE_LLAMA, _FIXED_ROPES = ("llama", "mistral", "qwen2"), ("default", "llama3", "linear")
_ROTATED_HEAD_MULTIPLE = 16
_TRACED_ROWS, _TRACED_LENGTH = 2, 5
_Axes = dict[str, dict[int, str]]


class _UnsupportedError(Exception):
    """Says what the model does that the operator cannot."""


@dataclass
class _Cache:
    """What one pass hands to each attention in turn. Without a `past`, the pass only finds the cache's shapes."""

    last_positions: Any
    total_length: Any
    past: tuple[Any, ...]
    rotations: tuple[Any, ...]  # The cosines and sines of every position, if the operator rotates.
    present: list[Any] = field(default_factory=list)


class _GroupQueryAttention(torch.autograd.Function):  # type: ignore[misc]
    """The tracer needs only the outputs' shapes. The export is held against the real model afterwards."""

    @staticmethod
    def forward(_: Any, query: Any, _key: Any, _value: Any, keys: Any, values: Any, *_rest: Any) -> tuple[Any, ...]:
        return query.clone(), keys.clone(), values.clone()

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> tuple[Any, ...]:
        query, key, value, keys, values, last_positions, total_length, attributes = arguments

        def reshaped(tensor: Any, *last_axes: int) -> Any:  # 0 keeps an axis, so no node has to work out a shape.
            return graph.op("Reshape", tensor, graph.op("Constant", value_t=torch.tensor([0, 0, *last_axes])))

        new = [reshaped(tensor, -1) for tensor in (query, key, value)]
        inputs = (*new, keys, values, last_positions, total_length)
        outputs = graph.op("com.microsoft::GroupQueryAttention", *inputs, **attributes, outputs=3)
        for output, alike in zip(outputs, (new[0], keys, values), strict=True):
            output.setType(alike.type())
        return reshaped(outputs[0], attributes["num_heads_i"], -1), *outputs[1:]


class _RotatingAttention(torch.autograd.Function):  # type: ignore[misc]
    """Takes the queries, keys and values as one projection gives them: batch x tokens x their three widths."""

    @staticmethod
    def forward(_: Any, packed: Any, keys: Any, values: Any, *rest: Any) -> tuple[Any, ...]:
        return packed[..., : rest[-1]["num_heads_i"] * keys.shape[-1]].clone(), keys.clone(), values.clone()

    @staticmethod
    def symbolic(graph: Any, packed: Any, *arguments: Any) -> tuple[Any, ...]:
        *inputs, attributes = arguments
        absent = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        inputs = [packed, absent, absent, *inputs]
        outputs = graph.op("com.microsoft::GroupQueryAttention", *inputs, **attributes, do_rotary_i=1, outputs=3)
        for output, alike in zip(
            outputs, (packed.type().with_sizes([None] * 3), *(each.type() for each in inputs[3:5])), strict=True
        ):
            output.setType(alike)
        return tuple(outputs)


def _pack_projections(module: Any) -> None:
    """One product in place of three, as each costs the threads a meeting."""
    parts = [module.q_proj, module.k_proj, module.v_proj]
    del module.q_proj, module.k_proj, module.v_proj
    module.qkv_proj = packed = parts[0]
    for name, _ in list(packed.named_parameters()):
        setattr(packed, name, torch.nn.Parameter(torch.cat([getattr(part, name) for part in parts])))


def _project_and_attend(
    module: Any, hidden_states: Any, *, attention_mask: int | None, shared_cache: _Cache, **_: Any
) -> tuple[Any, None]:
    """In place of the whole `forward` of an attention like Llama's."""
    cache, heads = shared_cache, module.config.num_key_value_heads
    attributes = {
        "num_heads_i": module.config.num_attention_heads,
        "kv_num_heads_i": heads,
        "scale_f": module.scaling,
        "local_window_size_i": attention_mask or -1,
    }
    rows, length, _width = hidden_states.shape
    past = cache.past[len(cache.present) :][:2] or torch.zeros(2, rows, heads, length, module.head_dim)
    rest = cache.last_positions, cache.total_length, *cache.rotations, attributes
    output, *present = _RotatingAttention.apply(module.qkv_proj(hidden_states), *past, *rest)
    cache.present += present
    return module.o_proj(output), None


def _window(local_size: int | None = None, **_: Any) -> int | None:
    """Stands in for a layer's mask. The operator is causal anyway, and some models tell of their window only here."""
    return local_size


def _attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *, shared_cache: _Cache, **options: Any
) -> tuple[Any, None]:
    """An attention function for transformers. It takes batch x heads x tokens x size, and returns tokens first."""
    _require_plain(module, query, value, options | {"attention_mask": attention_mask})
    attributes = {
        "num_heads_i": int(query.shape[1]),
        "kv_num_heads_i": int(key.shape[1]),
        "scale_f": float(options.get("scaling") or 0),  # 0 stands for the usual one.
        "softcap_f": float(options.get("softcap") or 0),
        "local_window_size_i": attention_mask or -1,
    }
    cache = shared_cache
    past = cache.past[len(cache.present) :][:2] or (key, value)
    new = (tensor.transpose(1, 2) for tensor in (query, key, value))
    output, *present = _GroupQueryAttention.apply(*new, *past, cache.last_positions, cache.total_length, attributes)
    cache.present += present
    return output, None


def _require_plain(module: Any, query: Any, value: Any, options: dict[str, Any]) -> None:
    size = int(query.shape[-1])
    if size != value.shape[-1]:
        raise _UnsupportedError("its keys and values differ in size")
    if size % _HEAD_MULTIPLE:
        raise _UnsupportedError(f"its heads have size {size}, which is no multiple of {_HEAD_MULTIPLE}")
    if options.get("is_causal") is False or not getattr(module, "is_causal", True):
        raise _UnsupportedError("its attention is not causal")
    # Such as sinks, a bias, or a mask of the model's own making.
    if extra := [name for name, given in options.items() if torch.is_tensor(given) and name != "position_ids"]:
        raise _UnsupportedError(f"its attention also takes `{extra[0]}`")


class GroupedDecoder(torch.nn.Module):  # type: ignore[misc]
    """A causal language model for rows that are padded on the right. This changes the model for good."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, position_ids: Any, kept: Any, total_length: Any, *past: Any) -> tuple[Any, ...]:
        cache = _Cache(position_ids[:, -1].int(), total_length, past, tuple(self.buffers(recurse=False)))
        # Each row ends elsewhere, and `logits_to_keep` would take the same places from all.
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0].flatten(0, 1)[kept]):
            logits = self.model(input_ids, position_ids=position_ids, use_cache=False, shared_cache=cache).logits
        return logits, logits[:, -1].argmax(-1), *cache.present

    def prepare_trace(self, context: Context, examples: Examples) -> tuple[tuple[Any, ...], _Axes, _Axes]:
        """The tensors to trace with, and the axes of the inputs and of the outputs."""
        input_axes = {
            "input_ids": {0: "batch", 1: "sequence"},
            "position_ids": {0: "batch", 1: "sequence"},
            "logit_positions": {0: "batch", 1: "kept"},
            TOTAL_LENGTH: {},
        }
        feed = prompt_feed(input_axes, examples.synthetic(_TRACED_ROWS, _TRACED_LENGTH))
        prompt = [torch.tensor(feed[name]) for name in input_axes]
        try:
            self._replace_attention()
            _, _, *past = self(*prompt)
            if not past:
                raise _UnsupportedError("it calls no attention function")
        except _UnsupportedError as error:
            raise UserError(f"{context.model.name} cannot use `shared_cache`: {error}; remove that setting") from error
        parts = [f"{layer}.{part}" for layer in range(len(past) // 2) for part in ("key", "value")]
        input_axes |= {PAST + part: {0: "batch", 2: "past_sequence"} for part in parts}
        output_axes = {"logits": {0: "batch", 1: "kept"}, "next_token": {0: "batch"}}
        output_axes |= {PRESENT + part: {0: "batch", 2: "total_sequence"} for part in parts}
        return (*prompt, *past), input_axes, output_axes

    def _replace_attention(self) -> None:
        model = self.model
        kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
        if other := sorted(kinds - _KINDS_OF_LAYER):
            raise _UnsupportedError(f"it has layers of the kind `{other[0]}`")
        if not model.is_backend_compatible():
            raise _UnsupportedError("transformers cannot replace its attention")
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, _window)
        model.set_attn_implementation(_NAME)
        if model.dtype == torch.float32 and _is_like_llama(model):
            positions = torch.arange(model.config.max_position_embeddings)[None]
            for name, table in zip(("cos", "sin"), model.model.rotary_emb(torch.zeros(1), positions), strict=True):
                self.register_buffer(name, table[0].chunk(2, dim=-1)[0].contiguous())  # Its two halves are equal.
            for layer in model.model.layers:
                _pack_projections(layer.self_attn)
                layer.self_attn.forward = partial(_project_and_attend, layer.self_attn)


def _is_like_llama(model: Any) -> bool:
    if model.config.model_type not in _LIKE_LLAMA or not type(model).__module__.startswith("transformers."):
        return False
    is_fixed = model.config.rope_parameters["rope_type"] in _FIXED_ROPES
    return is_fixed and model.model.layers[0].self_attn.head_dim % _ROTATED_HEAD_MULTIPLE == 0
