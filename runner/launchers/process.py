"""Runs the worker as a plain process, in this Python's environment."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from runner.core.errors import UserError
from runner.core.paths import PACKAGE
from runner.core.progress import Progress
from runner.launchers.base import Handle, Needs, Sink, WorkerLauncher
from runner.spec.addon import Addon
from runner.spec.launcher import Launcher


class ProcessLauncher(WorkerLauncher):
    name = "process"

    def __init__(self, settings: Launcher) -> None:
        self._settings = settings

    def prepare(self, needs: Needs, progress: Progress) -> None:
        if needs.named_image:
            raise UserError(f"experiment `{needs.label}` names an image, which needs Docker; start it, or drop `image`")

    def how_to_get(self, addon: Addon) -> str | None:
        install = [sys.executable, "-m", "pip", "install", f"evenbench[{addon.name}]"]
        return None if _is_installed(addon.library) else shlex.join(install)

    def start(self, needs: Needs, output: Sink, log: Sink) -> Handle:
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(needs.gpus)}
        if not needs.online:
            environment["HF_HUB_OFFLINE"] = "1"
        if self._settings.memory_mb:
            environment["RUNNER_MEMORY_MB"] = str(self._settings.memory_mb)
        is_installed = PACKAGE.parent.name in ("site-packages", "dist-packages")  # A checkout may not be.
        if first := [*needs.imports_from, *[PACKAGE.parent] * (not is_installed)]:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*map(str, first), os.getenv("PYTHONPATH")]))
        # -P keeps a `torch.py` or `datasets/` in the working folder from being imported.
        command = [str(needs.python or sys.executable), "-P", "-m", "runner.worker"]
        return ProcessHandle(command, environment, output, log, needs.cpus)


class ProcessHandle(Handle):
    folder: str | None = None  # Made for this worker alone, and removed when it stops.

    def __init__(
        self, command: list[str], environment: dict[str, str], output: Sink, log: Sink, cpus: tuple[int, ...] = ()
    ) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C reaches the host alone, and one signal ends all that the worker started.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, bufsize=0, start_new_session=True
        )
        self._stopped = False
        if cpus:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(self._process.pid, cpus)
        streams = ((self._process.stdout, output), (self._process.stderr, log))
        self._pumps = [threading.Thread(target=_pump, args=pair, daemon=True) for pair in streams]
        for pump in self._pumps:
            pump.start()

    def send(self, data: bytes) -> None:
        assert self._process.stdin
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._process.stdin.fileno(), rest) :]

    def pids(self) -> set[int]:
        found = set()
        for pid in psutil.pids():
            with suppress(OSError):
                if os.getsid(pid) == self._process.pid:
                    found.add(pid)
        return found

    def ending(self) -> tuple[str, bool]:
        self.stop()
        return describe_exit(self._process.returncode), False

    def stop(self) -> None:
        if self._stopped:
            return
        self._stopped = True
        # The leader is not yet reaped, so this group's id cannot have passed to another process.
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(OSError, subprocess.TimeoutExpired):
            assert self._process.stdin
            self._process.stdin.close()
            self._process.wait(10)
        for pump in self._pumps:
            pump.join(5)
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


def describe_exit(code: int | None) -> str:
    if code is None:
        return "stopped answering"
    with suppress(ValueError):  # Only a negative code can be a signal's.
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with code {code}"


def _is_installed(library: str) -> bool:
    """In a wheel's folder, or where the linker looks. It is loaded apart, as it may be large, or start CUDA."""
    if any(found for folder in sys.path for found in Path(folder).glob(f"*/{library}")):
        return True
    load = [sys.executable, "-I", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library]
    return subprocess.run(load, capture_output=True).returncode == 0


def _pump(stream: IO[bytes], sink: Sink) -> None:
    with stream:
        while chunk := stream.read(1 << 16):
            sink(chunk)
    sink(b"")
