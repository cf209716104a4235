"""The GGUF file that the benchmarks of engines run. They need llama.cpp's programs on PATH."""

from pathlib import Path

from runner.core.cache import Cache
from runner.core.paths import cache_root
from tests.support.gguf_files import write_smollm2

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm2_gguf() -> Path:
    """In fp16."""
    entry = Cache(cache_root()).get("converted", {"tests": SMOLLM2}, lambda to: write_smollm2(to / "f16.gguf") and {})
    return entry.folder / "f16.gguf"
