"""Our decode on ONNX Runtime against onnxruntime-genai's, at the same precision and threads, in turns.

The first run installs the peer in an environment of its own, and has its builder make the models.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.common import Target, finish, peer_python
from benchmarks.gguf import SMOLLM2
from runner.contracts.context import versions
from runner.machine.pinning import usable_cores, wait_until_idle
from runner.scenarios.inference.steps import GenerationStep
from runner.worker.implementations import task_for
from tests.support.contexts import context_for
from tests.support.decoders import session_for

PROMPT, NEW_TOKENS, ROUNDS = 32, 32, 15
INT4 = {"mode": "weight-only", "bits": 4, "block_size": 32, "symmetric": True}  # As the peer's builder makes it.
OURS: dict[str, dict[str, Any]] = {"fp32": {}, "int4": {"quantization": INT4}}
# For each line of its input, it generates and prints the milliseconds from the first token to the last.
PEER_SCRIPT = """
import json, sys, time
import onnxruntime_genai as genai

folder, threads, new_tokens = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
config = genai.Config(folder)
config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
model = genai.Model(config)
for line in sys.stdin:
    prompt, settings, moments = json.loads(line), genai.GeneratorParams(model), []
    length = len(prompt) + new_tokens
    settings.set_search_options(do_sample=False, max_length=length, min_length=length)
    generator = genai.Generator(model, settings)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
        moments.append(time.perf_counter())
    assert len(moments) == new_tokens
    time.sleep(0.1)  # Until its threads stop spinning.
    print(1000 * (moments[-1] - moments[0]), flush=True)
"""


def peer_model(python: Path, precision: str, source: str) -> Path:
    folder = python.parent.parent / precision
    if not (folder / "genai_config.json").exists():
        builder = ["-m", "onnxruntime_genai.models.builder", "-i", source, "-o", folder, "-p", precision, "-e", "cpu"]
        subprocess.run([python, *builder, "-c", folder / "cache", "--extra_options", "hf_token=false"], check=True)
    return folder


def target(python: Path, precision: str, scratch: Path) -> Target:
    experiment = {"backend": "onnxruntime", "shared_cache": True, **OURS[precision]}
    timing = {"sequence_length": PROMPT, "new_tokens": NEW_TOKENS}
    context = context_for(scratch, experiment, model=SMOLLM2, timing=timing)
    batch, folder = task_for(context).synthetic(1, PROMPT), peer_model(python, precision, context.model.folder)
    step, ours, theirs = GenerationStep(session_for(context), [batch], NEW_TOKENS), [], []
    command = [python, "-c", PEER_SCRIPT, folder, str(len(usable_cores())), str(NEW_TOKENS)]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        for _ in range(ROUNDS + 1):
            ours += step.run()["decode"]
            wait_until_idle()
            print(json.dumps(batch["input_ids"][0].tolist()), file=peer.stdin, flush=True)
            theirs.append(float(peer.stdout.readline() or sys.exit("the peer failed")))
    # Each of ours against the peer's before and after it. The first round only warms up.
    ratio = statistics.median(
        sum(around) / 2 / mine for around, mine in zip(pairwise(theirs[1:]), ours[2:], strict=True)
    )
    rates = " / ".join(f"{1000 * (NEW_TOKENS - 1) / statistics.median(side[1:]):.1f}" for side in (ours, theirs))
    return Target(f"{precision}: our decode over onnxruntime-genai's, {rates} tokens/s", ratio, ">=", 1)


if __name__ == "__main__":
    same = [f"{name}=={version}" for name, version in versions("onnxruntime", "transformers", "onnx-ir").items()]
    peer_environment = peer_python("onnxruntime-genai", "onnxruntime-genai==0.18.*", *same)
    with tempfile.TemporaryDirectory() as temporary:
        finish(*(target(peer_environment, precision, Path(temporary)) for precision in OURS))
