"""A small Hub on loopback, with one dataset that takes commits."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        name = path.rpartition("/")[2]
        if path.startswith("/api/") and "/revision/" in path and name not in ("main", COMMIT):
            self.answer({}, 404, {"X-Error-Code": "RevisionNotFound"})
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
            self.answer({"id": "me/ops", "sha": COMMIT, "private": self.server.private, "siblings": siblings})
        elif name == "cut.txt":
            self.answer(b"Operator: aten.relu.default\n", headers={"Content-Length": 99})
        elif name in files:
            self.answer(files[name], headers={"ETag": hashlib.sha1(files[name]).hexdigest(), "X-Repo-Commit": COMMIT})
        else:
            self.answer({}, 404, {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        url = f"{self.server.url}/datasets/me/ops"
        if self.headers["Authorization"] != "Bearer test":
            self.answer({}, 403)
        elif "/preupload/" in self.path:
            modes = [one | {"uploadMode": "regular", "shouldIgnore": False} for one in json.loads(body)["files"]]
            self.answer({"files": modes})
        elif "/commit/" in self.path:
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            self.server.files |= {one["path"]: base64.b64decode(one["content"]) for one in added}
            self.answer({"commitUrl": f"{url}/commit/{COMMIT}", "commitOid": COMMIT})
        else:
            self.answer({"url": url})

    def answer(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.private, server.url = {}, True, f"http://127.0.0.1:{server.server_port}"
        for name, value in {"HF_TOKEN": "test", "no_proxy": "127.0.0.1", "RUNNER_CACHE": tmp_path / "cache"}.items():
            monkeypatch.setenv(name, str(value))
        # The Hub's client has read its settings at import.
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
