"""Our load against guidellm's. The server has one core, and the client another.

`figures` or `client` runs one part. The first run installs the peer in an environment of its own.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import httpx2

from benchmarks.common import Target, finish, peer_python
from benchmarks.gguf import SMOLLM2, smollm2_gguf
from runner.machine.pinning import usable_cores
from runner.scenarios.serving.figures import percentile_of
from tests.support.decoders import save_tiny_decoder
from tests.support.loads import serving
from tests.support.servers import Running, running, scripted_command

PROMPT, SECONDS = 32, 60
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


def figures(scratch: Path) -> list[Target]:
    """Each has one user, at the same time: from one minute to the next, a shared machine drifts by far more than 5%."""
    subprocess.run(["llama-quantize", smollm2_gguf(), scratch / "q8.gguf", "Q8_0"], check=True, capture_output=True)
    command = [
        "llama-server",
        "-m",
        scratch / "q8.gguf",
        "-t",
        "1",
        "-np",
        "2",
        "--no-cache-prompt",
        "--cache-ram",
        "0",
    ]
    with (
        on_its_core(lambda port: [*command, "--host", "127.0.0.1", "--port", str(port)]) as server,
        ours(server, SMOLLM2, 1, 16, scratch) as serve,
        ThreadPoolExecutor(1) as pool,
    ):
        serve(1)
        peer, slots = (
            pool.submit(guidellm, server, SMOLLM2, 1, 16, SECONDS, scratch),
            server.url.replace("/v1", "/slots"),
        )
        while not (peer.done() or any(slot["is_processing"] for slot in httpx2.get(slots, trust_env=False).json())):
            time.sleep(0.1)
        mine, theirs = serve(SECONDS - 1, number=1), peer.result()
    pairs = {
        name: (percentile_of([mine], name, 50), unit * theirs[its]["median"]) for name, (its, unit) in THEIRS.items()
    }
    pairs["tokens/s"] = mine.tokens_per_s, theirs["output_tokens_per_second"]["mean"]
    return [
        Target(f"{name}, ours / guidellm's: {one:.4g} / {other:.4g}, % apart", 100 * abs(one / other - 1), "<=", 5)
        for name, (one, other) in pairs.items()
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
