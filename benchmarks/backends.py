"""What int8 gains over fp32 at 1 x 128, and what it loses on SST-2."""

import sys
from pathlib import Path

from benchmarks.common import DATA, SST2, Target, finish, run_spec
from runner.results.report import Report

SPEC = f"""
model = "{SST2}"
device = "cpu"
dataset = {{ path = "{DATA / "sst2"}", split = "validation" }}
timing = {{ batch_size = 1, sequence_length = 128, seconds = 1.5 }}
experiment = [
    {{ name = "ort", backend = "onnxruntime" }},
    {{ name = "pytorch", backend = "pytorch" }},
    {{ name = "dynamic", backend = "onnxruntime", quantization = {{ mode = "dynamic" }} }},
    {{ name = "static", backend = "onnxruntime", quantization = {{ mode = "static" }} }},
]
"""
FP32_ACCURACY = 0.910550  # As the model's card says.


def speedup(report: Report) -> float:
    """Over ONNX Runtime in fp32."""
    return report.shapes[0].phases["forward"].speedup.value


def peak_ram_mb(report: Report) -> float:
    return report.shapes[0].phases["forward"].cost.peak_ram_mb


def main() -> None:
    reports = run_spec(SPEC)
    fp32 = [reports["pytorch"], reports["ort"]]
    dynamic, static = reports["dynamic"], reports["static"]
    targets = [
        *(
            Target(f"{r.experiment}: accuracy off the card's", abs(r.quality.score - FP32_ACCURACY), "<", 1e-6)
            for r in fp32
        ),
        Target("dynamic int8: accuracy lost", -dynamic.quality.score_delta, "<=", 0.01),
        Target("static int8: accuracy lost", -static.quality.score_delta, "<=", 0.02),
        Target(
            "dynamic int8: peak RAM in MB, against fp32's least", peak_ram_mb(dynamic), "<", min(map(peak_ram_mb, fp32))
        ),
        Target("dynamic int8: peak RAM in MB", peak_ram_mb(dynamic), "<=", 300),
    ]
    if "avx512_vnni" in Path("/proc/cpuinfo").read_text():
        targets += [
            Target("dynamic int8 over PyTorch fp32", speedup(dynamic) / speedup(reports["pytorch"]), ">=", 4),
            Target("dynamic int8 over ONNX Runtime fp32", speedup(dynamic), ">=", 2),
            Target("static int8 over ONNX Runtime fp32", speedup(static), ">=", 1.7),
        ]
    else:
        print("the speed targets are for CPUs with AVX-512 VNNI, and this has none", file=sys.stderr)
    finish(*targets)


if __name__ == "__main__":
    main()
