"""The vLLM backend, against a stand-in that replays what vLLM 0.32 sent for SmolLM2 on a CPU."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from runner.core.errors import UserError

FIXTURES = Path(__file__).with_name("fixtures") / "vllm"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARIS, EMOJI = [504, 3575, 282, 4649, 314, 7042], [10813, 242, 218] * 3
STAND_IN = """
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

if sys.argv[1] == "--version":
    sys.exit(print("WARNING of some library\\n0.32.0+cpu"))
Path(__file__).with_name("arguments").write_text(json.dumps(sys.argv[1:]))
print((FIXTURES / "log.txt").read_text(), flush=True)
FILES = {"/v1/models": "models.json", "/version": "version.json", "/detokenize": "detokenize.json",
         "/v1/chat/completions": "chat.sse"}

class Replay(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        name = FILES.get(self.path) or ("echo.json" if body.get("echo") else "emoji.sse")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if name.endswith("sse") else "application/json")
        self.end_headers()
        self.wfile.write(b"" if self.path == "/health" else (FIXTURES / name).read_bytes())
    do_POST = do_GET

HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Replay).serve_forever()
"""


@pytest.fixture
def vllm(open_session, tmp_path, monkeypatch):
    from tokenizers import Tokenizer

    from runner.backends.servers.prompting import Prompting

    async def as_recorded(profile, tokenizer: Tokenizer, *_):
        assert await profile.text_of(PARIS) == tokenizer.decode(PARIS)
        return Prompting(profile, tokenizer, takes_ids=True, takes_ignore_eos=True)

    monkeypatch.setattr("runner.backends.servers.session.negotiate", as_recorded)
    (program := tmp_path / "vllm").write_text(
        f"#!{sys.executable}\nfrom pathlib import Path\nFIXTURES = Path({str(FIXTURES)!r}){STAND_IN}"
    )
    program.chmod(0o755)
    experiment = {"backend": "vllm", "env": {"PATH": f"{tmp_path}:{os.environ['PATH']}"}}
    return lambda timing=None, **keys: open_session(experiment | keys, MODEL, **timing or {})


def test_its_options_are_passed_on_and_what_runs_is_read_back(vllm, tmp_path):
    runtime = vllm(dtype="fp32", options={"enforce_eager": True, "max_num_seqs": 4}).runtime()
    arguments = " ".join(json.loads((tmp_path / "arguments").read_text()))
    assert "--dtype float32 --max-model-len 82 --tensor-parallel-size 1 --no-enable-prefix-caching" in arguments
    assert arguments.endswith("--enforce-eager --max-num-seqs 4")
    assert (runtime.device, runtime.dtype) == ("cpu", "fp32")
    assert {
        "version": "0.32.0",
        "context_size": 82,
        "enable_prefix_caching": "False",
    }.items() <= runtime.details.items()


def test_a_context_that_is_too_short_is_refused(vllm):
    with pytest.raises(UserError, match="holds 82 tokens for a request, and this run needs 116"):
        vllm({"sequence_length": 100}).runtime()


def test_chunks_without_text_count_as_its_usage_says(vllm, warnings):
    session = vllm()
    assert [count for _, count in session.stream([EMOJI], 6).arrivals[0]] == [1, 2, 3, 4, 5, 6]
    assert (session.write([EMOJI], 6)[0].text, warnings()) == ("😀😀", set())


def test_a_chats_role_is_no_token(vllm):
    profile = (connection := vllm()._connection).profile
    reply = connection.ask(
        asyncio.wait_for(profile.client.stream("chat/completions", profile.request(4), profile.count_in), 60)
    )
    assert [(text, count) for _, text, count in reply.chunks][:2] == [("", 0), ("Hello", 1)]


def test_likelihoods_come_from_its_echo(vllm):
    found = vllm().likelihoods(PARIS, 3)
    assert found.log_p == pytest.approx([-1.97588, -1.26744, -0.75647], abs=1e-4)  # As PyTorch has them.
    assert (found.likeliest.tolist(), found.is_likeliest.tolist()) == ([260, 28, 7042], [False, False, True])
