"""whisper-tiny on LibriSpeech's clips: the fastest way within one point of WER, against transformers' `generate`."""

import tomli_w

from benchmarks.common import DATA, Target, finish, run_spec

SPEC = {
    "model": "openai/whisper-tiny",
    "device": "cpu",
    "dataset": {"path": str(DATA / "librispeech/test.jsonl"), "language": "en"},
    "timing": {"sequence_length": "dataset", "launches": 3},
    "experiment": [
        {"name": "transformers", "backend": "pytorch", "align_weights": True},
        {"name": "ort-int8", "backend": "onnxruntime", "quantization": {"mode": "dynamic"}},
        {"name": "openvino", "backend": "openvino"},
        {"name": "openvino-bf16", "backend": "openvino", "dtype": "bf16"},
    ],
}


def main() -> None:
    speedups = {}
    for name, report in run_spec(tomli_w.dumps(SPEC)).items():
        phase, quality = report.shapes[0].phases["forward"], report.quality
        gain = (
            f"{phase.speedup.value:.2f}x ({phase.speedup.low:.2f} to {phase.speedup.high:.2f})" if phase.speedup else ""
        )
        print(f"{name}: WER {quality.score:.4f}, real-time factor {1 / phase.throughput:.4f} {gain}")
        if phase.speedup and quality.score_delta <= 0.01:
            speedups[name] = phase.speedup.value
    best = max(speedups, key=speedups.get, default="none")
    finish(Target(f"{best} over transformers", speedups.get(best, 0), ">=", 2))


if __name__ == "__main__":
    main()
