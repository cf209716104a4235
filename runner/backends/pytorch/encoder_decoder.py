"""A model with an encoder and a decoder, which writes through transformers' own `generate`."""

from collections.abc import Callable, Sequence
from typing import Any

from runner.backends.pytorch.session import TorchSession
from runner.contracts.signature import Array, Batch, Decoding
from runner.models.loading import as_tensors


def generation_settings(decoding: Decoding) -> dict[str, Any]:
    return {
        "suppress_tokens": list(decoding.suppressed) or None,
        "begin_suppress_tokens": list(decoding.suppressed_first) or None,
    }


class EncoderDecoderSession(TorchSession):
    def bind_decode(self, batch: Batch, most: int, ends: Sequence[int]) -> Callable[[Callable[[], None]], Array]:
        from transformers import GenerationConfig, GenerationMixin, StoppingCriteriaList

        assert self._signature.decoding
        inputs, start = as_tensors(batch, self._context.device, self.model.dtype), batch["decoder_input_ids"]
        # `generate` fills whatever is unset from the model's own config: beams, penalties, least lengths.
        self.model.generation_config = GenerationConfig()
        settings: dict[str, Any] = {"max_new_tokens": most, "use_cache": True}
        settings["decoder_start_token_id"] = int(start[0, 0])
        settings |= {"eos_token_id": list(ends), "pad_token_id": ends[0]} if ends else {}
        config = GenerationConfig(**settings, **generation_settings(self._signature.decoding))
        finished = inputs["decoder_input_ids"].new_zeros(len(start)).bool()
        self._wait()

        def generate(on_token: Callable[[], None]) -> Array:
            def after_step(*_: object, **__: object) -> Any:
                self._wait()
                on_token()
                return finished

            with self._guard():  # Whisper's own `generate` would choose the first tokens itself.
                criteria = StoppingCriteriaList([after_step])
                whole = GenerationMixin.generate(
                    self.model, generation_config=config, stopping_criteria=criteria, **inputs
                )
            written: Array = whole[:, start.shape[1] :].cpu().numpy()
            return written

        return generate
