"""Servers for tests: the real llama-server on a tiny model, and the scripted one."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from runner.backends.servers.process import free_port
from tests.support.decoders import save_tiny_decoder
from tests.support.gguf_files import write_gguf
from tests.support.questions import TEMPLATE

SCRIPTED = Path(__file__).with_name("scripted_server.py")


def require(present, what, variable):
    if not present:
        (pytest.fail if os.environ.get(variable) == "1" else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    """The folder of a tiny Llama, which also holds it as `f32.gguf`. Only for tests that run llama.cpp."""
    require(shutil.which("llama-server"), "llama-server on PATH; `.ci/llama-cpp` gets it", "RUNNER_REQUIRE_LLAMA_CPP")
    return save_tiny_gguf(tmp_path_factory.mktemp("tiny-gguf"))


def save_tiny_gguf(folder):
    sizes = {"hidden_size": 64, "intermediate_size": 2048, "max_position_embeddings": 256, "initializer_range": 0.15}
    folder = save_tiny_decoder(folder, "llama", **sizes)
    saved = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = saved["model"]["vocab"]  # llama.cpp wants a merge. This one takes the place of the unused byte FF.
    vocabulary["~~"], saved["model"]["merges"] = vocabulary.pop("ÿ"), [["~", "~"]]
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    write_gguf(folder, folder / "f32.gguf", "f32")
    return folder


def scripted_command(port="{port}", **script):
    return [sys.executable, str(SCRIPTED), str(port), json.dumps(script)]


@dataclass
class Running:
    port: int
    pid: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def seen(self):
        """Of the scripted server: each request's body, and when it came and had its first and last token."""
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}/seen") as reply:
            return json.load(reply)


@contextmanager
def running(command_at):
    """Starts `command_at(port)`, and waits until it listens."""
    port = free_port()
    with subprocess.Popen(command_at(port), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.02)
            yield Running(port, process.pid)
        finally:
            process.kill()


@pytest.fixture
def scripted_server():
    """Call it with the fields of a script."""
    with ExitStack() as servers:
        yield lambda **script: servers.enter_context(running(lambda port: scripted_command(port, **script)))
