"""How much faster ONNX Runtime decodes distilgpt2 than transformers' `generate`."""

from benchmarks.common import Target, finish, run_spec

SPEC = """
model = "distilbert/distilgpt2"
device = "cpu"
timing = { sequence_length = 32, new_tokens = 12, seconds = 1, launches = 3 }
experiment = [
    { name = "pytorch", backend = "pytorch" },
    { name = "fp32", backend = "onnxruntime" },
    { name = "dynamic int8", backend = "onnxruntime", quantization = { mode = "dynamic" } },
]
"""
LEAST_SPEEDUPS = {"fp32": 2, "dynamic int8": 4}


def main() -> None:
    decodes = {name: report.shapes[0].phases["decode"] for name, report in run_spec(SPEC).items()}
    for name, decode in decodes.items():
        print(f"{name}: {decode.throughput:.1f} tokens/s")
    finish(
        *(
            Target(f"decode, ONNX Runtime {name} over transformers", decodes[name].speedup.value, ">=", least)
            for name, least in LEAST_SPEEDUPS.items()
        )
    )


if __name__ == "__main__":
    main()
