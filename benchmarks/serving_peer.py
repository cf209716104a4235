"""Our load against guidellm's. The server has one core, and the client another.

`figures` or `client` runs one part. The first run installs the peer in an environment of its own.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import httpx2
import numpy as np

from benchmarks.common import Target, finish, peer_python
from benchmarks.gguf import SMOLLM2, smollm2_gguf
from runner.machine.pinning import usable_cores
from runner.scenarios.serving.figures import percentile_of, times_of
from tests.support.decoders import save_tiny_decoder
from tests.support.loads import serving
from tests.support.servers import Running, running, scripted_command

PROMPT, NEW_TOKENS, ROUNDS, ROUND_S = 32, 16, 3, 15
COUNTERS = ("prompt_seconds", "prompt_tokens", "tokens_predicted_seconds", "tokens_predicted")
SERVER_CORE, CLIENT_CORE = usable_cores()[:2]
# Their names for our measures, and how many of our units each of theirs is.
THEIRS = {
    "ttft": ("time_to_first_token_ms", 1),
    "tpot": ("inter_token_latency_ms", 1),
    "latency": ("request_latency", 1000),
}


@contextmanager
def on_its_core(command_at) -> Iterator[Running]:
    with running(lambda port: ["taskset", "-c", str(SERVER_CORE), *command_at(port)]) as server:
        while httpx2.get(f"{server.url}/models", trust_env=False).status_code == 503:  # It is loading its model.
            time.sleep(0.1)
        yield server


def guidellm(server: Running, model: object, users: int, new_tokens: int, seconds: int, scratch: Path) -> dict:
    """Its figures over the requests that succeeded."""
    target = f"target={server.url.removesuffix('/v1')},request_format=/v1/completions,validate_backend=false"
    options = {
        "backend": f"kind=openai_http,{target}",
        "profile": f"kind=concurrent,streams={users}",
        "constraint": f"kind=max_duration,seconds={seconds}",
        "tokenizer": f"kind=huggingface_auto,model={model}",
        "data": f"kind=synthetic_text,prompt_tokens={PROMPT},output_tokens={new_tokens}",
        "output": f"kind=json,path={scratch / 'peer.json'}",
    }
    command = [peer_python("guidellm", "guidellm==0.8.*"), "-m", "guidellm", "run", "--disable-console"]
    subprocess.run([*command, *(f"--{name}={value}" for name, value in options.items())], check=True, cwd=scratch)
    metrics = json.loads((scratch / "peer.json").read_text())["benchmarks"][0]["metrics"]
    return {name: metric["successful"] for name, metric in metrics.items() if "successful" in (metric or {})}


def ours(server: Running, model: object, users: int, new_tokens: int, scratch: Path):
    timing = {"sequence_length": PROMPT, "new_tokens": new_tokens}
    return serving(scratch, model, {"backend": "endpoint", "url": server.url}, {"concurrency": users}, timing)


def servers_own_times(server: Running) -> np.ndarray:
    """So far: the seconds and the tokens of its prefills, and those of its decoding."""
    text = httpx2.get(server.url.replace("/v1", "/metrics"), trust_env=False).text
    return np.array([float(re.search(rf"^llamacpp:{name}_total (.+)", text, re.MULTILINE)[1]) for name in COUNTERS])


def figures(scratch: Path) -> list[Target]:
    """A shared machine drifts by far more than 5% between two rounds. So each mean is divided by the server's own."""
    subprocess.run(["llama-quantize", smollm2_gguf(), scratch / "q8.gguf", "Q8_0"], check=True, capture_output=True)
    command = [
        "llama-server",
        "-m",
        scratch / "q8.gguf",
        "-t",
        "1",
        "-np",
        "1",
        "--no-cache-prompt",
        "--cache-ram",
        "0",
    ]

    def mine(number: int) -> list[float]:
        served = serve(ROUND_S, number=number)
        return [*(np.nanmean(times_of(served, measure)) for measure in THEIRS), 1000 / served.tokens_per_s]

    def theirs(_: int) -> list[float]:
        found = guidellm(server, SMOLLM2, 1, NEW_TOKENS, ROUND_S, scratch)
        means = [unit * found[name]["mean"] for name, unit in THEIRS.values()]
        return [*means, 1000 / found["output_tokens_per_second"]["mean"]]

    def over_the_servers(side, number: int) -> np.ndarray:
        before, found = servers_own_times(server), side(number)
        prefill_s, read, decode_s, written = servers_own_times(server) - before
        prefill, decode = 1000 * prefill_s / read * PROMPT, 1000 * decode_s / written * NEW_TOKENS
        return np.array(found) / [prefill, decode / (NEW_TOKENS - 1), prefill + decode, (prefill + decode) / NEW_TOKENS]

    with (
        on_its_core(lambda port: [*command, "--metrics", "--host", "127.0.0.1", "--port", str(port)]) as server,
        ours(server, SMOLLM2, 1, NEW_TOKENS, scratch) as serve,
    ):
        rounds = [[over_the_servers(side, number) for side in (mine, theirs)] for number in range(ROUNDS)]
    return [
        Target(
            f"{name} over the server's own, ours {one:.3f} and guidellm's {other:.3f}: % apart",
            100 * abs(one / other - 1),
            "<=",
            5,
        )
        for name, one, other in zip((*THEIRS, "time for a token"), *np.median(rounds, axis=0), strict=True)
    ]


def client(scratch: Path) -> list[Target]:
    """The server answers as fast as it can, and then slowly to many."""
    model = save_tiny_decoder(scratch / "tiny", "llama", max_position_embeddings=1024)
    with on_its_core(scripted_command) as server, ours(server, model, 16, 256, scratch) as serve:
        mine = serve(10).tokens_per_s
        theirs = guidellm(server, model, 16, 256, 10, scratch)["output_tokens_per_second"]["mean"]
    slow = {"ttft_ms": 200, "tpot_ms": 200}
    with (
        on_its_core(lambda port: scripted_command(port, **slow)) as server,
        ours(server, model, 1024, 32, scratch) as serve,
    ):
        since, many = len(server.seen), serve(10, lead_s=7)
        seen = server.seen[since:]
    changes = sorted((each[key], step) for each in seen for key, step in (("came", 1), ("last", -1)))
    return [
        Target(f"tokens a second taken in: {mine:,.0f} over guidellm's {theirs:,.0f}", mine / theirs, ">=", 2),
        Target("streams open at once, by the server's count", max(accumulate(s for _, s in changes)), ">=", 1000),
        Target("their failures, and 1 if we fell behind", sum(map(bool, [*many.errors, many.behind])), "<=", 0),
        Target("their TPOT, % from the truth", 100 * abs(percentile_of([many], "tpot", 50) / 200 - 1), "<=", 2),
    ]


if __name__ == "__main__":
    os.sched_setaffinity(0, {CLIENT_CORE})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    parts = {part.__name__: part for part in (figures, client)}
    with tempfile.TemporaryDirectory() as folder:
        finish(*(target for name in sys.argv[1:] or parts for target in parts[name](Path(folder))))
