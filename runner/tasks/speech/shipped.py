"""Writes down what a clip speaks."""

import math
from typing import Any

import numpy as np
import runtime
import soundfile
from runtime import HERE, SETTINGS
from scipy.signal import resample_poly
from transformers import AutoFeatureExtractor, AutoTokenizer

EXTRACTOR, TOKENIZER = AutoFeatureExtractor.from_pretrained(HERE), AutoTokenizer.from_pretrained(HERE)
RATE = EXTRACTOR.sampling_rate


def transcript_of(sound: Any) -> str:
    name = EXTRACTOR.model_input_names[0]
    batch = {name: np.asarray(EXTRACTOR(sound, sampling_rate=RATE)[name], np.float32)}
    if "start" not in SETTINGS:  # CTC: a token for each frame, which the tokenizer joins.
        return str(TOKENIZER.decode(runtime.run(batch)["logits"][0].argmax(axis=-1).tolist()))
    batch["decoder_input_ids"] = np.array([SETTINGS["start"]])
    written = runtime.generate(batch, SETTINGS["max_new_tokens"], SETTINGS["end_tokens"])
    return str(TOKENIZER.decode(written, skip_special_tokens=True))


def predict(file: str) -> dict[str, Any]:
    channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    shared = math.gcd(RATE, rate)
    sound = resample_poly(channels.mean(axis=1), RATE // shared, rate // shared).astype(np.float32)
    pieces = np.array_split(sound, math.ceil(len(sound) / (SETTINGS["window_s"] * RATE)))
    return {"answer": " ".join(transcript_of(piece).strip() for piece in pieces).strip()}
