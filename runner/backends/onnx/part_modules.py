"""The two modules that a model with an encoder and a decoder is exported as. `parts` describes their tensors."""

import inspect
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from runner.backends.onnx.feeds import CROSS, ENCODER, PAST, PRESENT, SOURCE_MASK, START
from runner.contracts.signature import Signature

_NEVER = -1e4  # Added to a logit. It is finite in 16 bits.


def part_module(model: Any, signature: Signature) -> Any:
    return (_Encoder if signature.part == ENCODER else _Decoder)(model, signature).eval()


class _Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, signature: Signature) -> None:
        super().__init__()
        self.model, self.dtype, self.signature = model, model.dtype, signature
        # transformers has called the cache by both names.
        self._cache_keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def _logits(self, own: Any, cross: Any, **inputs: Any) -> Any:
        return self.model(use_cache=True, **{self._cache_keyword: EncoderDecoderCache(own, cross)}, **inputs).logits


class _Encoder(_Part):
    """It also works out what the decoder attends to. The rest of that first step has no output, and is not exported."""

    def forward(self, **inputs: Any) -> dict[str, Any]:
        first, cross = next(iter(inputs.values())), DynamicCache()
        start = torch.zeros((first.shape[0], 1), dtype=torch.int64)
        self._logits(DynamicCache(), cross, **inputs, **{START: start})
        return _named(CROSS, cross)


class _Decoder(_Part):
    def forward(self, **inputs: Any) -> dict[str, Any]:
        own, cross, past = _cache(PAST, inputs), _cache(CROSS, inputs), inputs[f"{PAST}0.key"]
        keys, decoding = inputs[f"{CROSS}0.key"], self.signature.decoding
        assert decoding
        # With its cache filled, the decoder reads only the shape of the encoder's states.
        states = keys[:, 0, :, :1].expand(-1, -1, self.model.config.d_model)
        given = {name: inputs[name] for name in (START, SOURCE_MASK) if name in inputs}
        logits = self._logits(own, cross, encoder_outputs=BaseModelOutput(states), **given)[:, -1:]
        scores, is_first = logits[:, 0], torch.as_tensor(past.shape[2] == 0).to(logits.dtype)
        if decoding.suppressed:
            scores = scores + self._penalty(decoding.suppressed, int(logits.shape[-1]))
        if decoding.suppressed_first:
            scores = scores + is_first * self._penalty(decoding.suppressed_first, int(logits.shape[-1]))
        return {"logits": logits, "next_token": scores.argmax(-1), **_named(PRESENT, own)}

    def _penalty(self, tokens: tuple[int, ...], size: int) -> Any:
        ruled_out = set(tokens)
        return torch.tensor([_NEVER * (token in ruled_out) for token in range(size)], dtype=self.dtype)


def _cache(prefix: str, inputs: dict[str, Any]) -> Any:
    cache = DynamicCache()
    for layer in range(sum(name.startswith(prefix) for name in inputs) // 2):
        keys, values = inputs[f"{prefix}{layer}.key"], inputs[f"{prefix}{layer}.value"]
        cache.update(keys, values, layer)
        cache.layers[layer].keys, cache.layers[layer].values = keys, values  # Not the copies that `update` made.
    return cache


def _named(prefix: str, cache: Any) -> dict[str, Any]:
    parts = (
        (index, part, tensor)
        for index, layer in enumerate(cache.layers)
        for part, tensor in (("key", layer.keys), ("value", layer.values))
    )
    return {f"{prefix}{index}.{part}": tensor for index, part, tensor in parts}
