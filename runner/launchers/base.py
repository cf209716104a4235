"""What the engine asks of a launcher. Every launcher runs `python -m runner.worker`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.core.progress import Progress
from runner.spec.addon import Addon
from runner.spec.features import BACKENDS
from runner.spec.service import Service

# Takes bytes as they come, on any thread. They are chunks, not lines.
Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class Needs:
    """What a worker is given. It sees every path under the host's name for it, and the Hub cache besides."""

    label: str
    backend: str
    image: str | None = None
    gpus: tuple[str, ...] = ()  # UUIDs. With none, the worker must see no GPU.
    cpus: tuple[int, ...] = ()
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    online: bool = False  # Only an online worker reaches the Hub, and gets its token.
    addon: Addon | None = None
    service: Service | None = None
    extra: str | None = None  # One that it needs, and that our images lack.
    base: str | None = None  # The service's own image, to which ours is added.
    # For a plain process: another Python than ours, and folders that come first on its path.
    python: Path | None = None
    imports_from: tuple[Path, ...] = ()

    @property
    def named_image(self) -> str | None:
        """The one that the spec names, which rules out a plain process."""
        is_makers = self.base and self.base in BACKENDS[self.backend].makers_images.values()
        return self.image or (None if is_makers else self.base)

    @property
    def has_network(self) -> bool:
        return self.online or bool(self.service and self.service.remote)

    @property
    def secret(self) -> str | None:
        """The key of its service. A worker that only fetches does not get it."""
        name = self.service and not self.online and self.service.secret
        return os.environ.get(name) if name else None

    @property
    def our_image(self) -> str:
        """Which of our images it runs in, unless it names an `image`."""
        return self.addon.name if self.addon else self.backend

    @property
    def variant(self) -> str:
        """Which of its backend's images suits it."""
        return "cuda" if self.gpus else "cpu"


class Handle(ABC):
    """A started worker. It ends by itself when its standard input closes."""

    image_id: str | None = None
    base_image: str | None = None

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Write to the worker's standard input. Raises OSError if it is gone."""

    @abstractmethod
    def pids(self) -> set[int]:
        """The host's ids of the worker's processes. Called every second or so, so it must be cheap."""

    @abstractmethod
    def ending(self) -> tuple[str, bool]:
        """Once its output has ended: how ("was killed by SIGKILL"), and whether for want of memory."""

    @abstractmethod
    def stop(self) -> None:
        """End all its processes now, and remove what was made for it. Never raises; may be called twice."""


class WorkerLauncher(ABC):
    name: str
    more_shared_memory = "free or enlarge /dev/shm"  # What a user can do when it is full.

    @abstractmethod
    def prepare(self, needs: Needs, progress: Progress) -> object:
        """Get the image that `start` will need, if any, and keep it for the run. Raises UserError if it cannot."""

    @abstractmethod
    def start(self, needs: Needs, output: Sink, log: Sink) -> Handle:
        """Start a worker. `output` gets its standard output, then b"" at the end; `log` gets its standard error."""

    def how_to_get(self, addon: Addon) -> str | None:
        """The command that gives workers these libraries; None if they are there. It builds and downloads nothing."""
        return None

    def clear_leftovers(self) -> int:
        """Remove what runs that have died left behind, and only that. Returns how many things that was."""
        return 0
