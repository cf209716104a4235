"""A server's processes: they start on a free port, keep a log, and never outlive the stage that started them."""

import ctypes
import os
import re
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from runner.backends.servers.programs import tail
from runner.core.errors import HungError, UserError
from runner.launchers.process import describe_exit
from runner.machine import cgroups, pinning

HOST = "127.0.0.1"

_PR_SET_CHILD_SUBREAPER = 36
# Its input ends when this process does, however that ends. It then kills its group, which is the server's, and
# before that any process that has left the group, which it knows by a random mark in the server's variables.
_WATCHDOG = 'read _; for f in $(grep -lsF "$0" /proc/[0-9]*/environ); do f=${f%/*}; kill -9 ${f##*/}; done; kill -9 0'
_LOG_BYTES = 200_000
_RESTING_POLL_S = 0.02  # Each look takes a CPU from a thread that spins, which then counts as having waited.
_DYING_S = 1  # A server's connections close a moment before its exit can be seen.
_NO_MEMORY = re.compile(
    r"^.*(cudaMalloc failed: out of memory|CUDA out of memory|is less than desired GPU memory|std::bad_alloc"
    r"|No available memory for the cache blocks|failed to allocate \w+ buffer).*$",
    re.MULTILINE,
)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


class ServerProcess:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str], scratch: Path) -> None:
        self._log = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 - `stop` closes it
        self._kills, self._earlier = cgroups.oom_kills(), set(psutil.Process().children(recursive=True))
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # A process whose parent has ended stays in sight.
        variables = {**variables, "RUNNER_SERVER_MARK": (mark := secrets.token_hex(16))}
        self._watchdog = subprocess.Popen(["sh", "-c", _WATCHDOG, mark], stdin=subprocess.PIPE, process_group=0)
        try:
            self._server = subprocess.Popen(
                command, env=variables, stdout=self._log, stderr=self._log, process_group=self._watchdog.pid
            )
        except OSError as error:
            self._watchdog.communicate()
            raise UserError(f"{command[0]} cannot be started ({error.strerror}); install it, or correct it") from None

    @property
    def has_ended(self) -> bool:
        return self._server.poll() is not None

    def listens_on(self, port: int) -> bool:
        """Whether the port is this server's. Another may have taken it first, and would be timed in its place."""
        for process in self._processes():
            with suppress(psutil.Error):
                if any(each.status == "LISTEN" and each.laddr.port == port for each in process.net_connections("tcp")):
                    return True
        return False

    def log(self) -> str:
        """The end of it, which is all of it until the server has served a while."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), _LOG_BYTES, max(0, size - _LOG_BYTES)).decode(errors="replace")

    def failure(self, what: str, *, hung: bool = False) -> Exception:
        """The error for a server that did `what`, with how it ended and what it last said."""
        with suppress(subprocess.TimeoutExpired):
            self._server.wait(0 if hung else _DYING_S)
        log, code = self.log(), self._server.poll()
        print(log)
        ended = "" if code is None else f", and {describe_exit(code)}"
        said = f"Its log ends:\n{tail(log)}" if log.strip() else "Its log is empty."
        error = (HungError if hung else UserError)(f"the server {what}{ended}. {said}")
        if code is not None and (lacking := _NO_MEMORY.search(log)):
            on_gpu = re.search("cuda|GPU|cache blocks", lacking[0], re.IGNORECASE)
            error.__cause__ = RuntimeError(f"CUDA out of memory: {lacking[0]}") if on_gpu else MemoryError(lacking[0])
        elif code == -signal.SIGKILL and cgroups.oom_kills() > self._kills:
            error.__cause__ = MemoryError("the kernel killed the server")
        return error

    def rest(self) -> None:
        pinning.wait_until_idle([process.pid for process in self._processes()], _RESTING_POLL_S)

    def stop(self) -> None:
        """Returns once their memory is free."""
        while processes := self._processes():  # One may start another meanwhile.
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            self._server.wait()
            self._watchdog.wait()
            psutil.wait_procs(processes, timeout=1)
        assert self._watchdog.stdin
        self._watchdog.stdin.close()
        self._log.close()

    def _processes(self) -> list[psutil.Process]:
        return [process for process in psutil.Process().children(recursive=True) if process not in self._earlier]
