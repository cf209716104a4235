"""The `docker` launcher: a container for each worker."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.core.progress import Progress
from runner.launchers.base import Handle, Needs, Sink, WorkerLauncher
from runner.launchers.containers import owners
from runner.launchers.containers.engine import connect
from runner.launchers.containers.environment import hub_token
from runner.launchers.containers.images import Details, build_images, has_libraries, named_image
from runner.launchers.containers.recipes import recipe_for
from runner.launchers.docker.container import Container, remove
from runner.launchers.docker.request import check_abilities, container_request
from runner.spec.addon import Addon
from runner.spec.launcher import Launcher

_TOKEN_PREFIX = "evenbench-token."


class DockerLauncher(WorkerLauncher):
    name = "docker"

    def __init__(self, settings: Launcher) -> None:
        """Raises UserError if no local engine answers."""
        self.settings = settings
        self.more_shared_memory = f"raise launcher.shm_mb, which is {settings.shm_mb}"
        self.engine = connect()
        # Kept for the whole run, so that editing the source or moving a tag cannot change an experiment half way.
        self._images: dict[object, Details] = {}
        self._bases: dict[str | None, str] = {}  # With their digests.

    def prepare(self, needs: Needs, progress: Progress) -> Details:
        check_abilities(self.engine, needs, self.settings)
        ours, variant, settings = recipe_for(needs, self.settings)
        key = needs.image or (ours, variant, needs.base)
        if key not in self._images:
            if needs.base:
                base = named_image(self.engine, needs.base, progress)
                digest = next((each.rpartition("@")[2] for each in base.get("RepoDigests") or ()), base["Id"])
                self._bases[needs.base] = needs.base if "@" in needs.base else f"{needs.base}@{digest}"
            name = needs.image or build_images(self.engine, [ours], variant, settings, progress)[0]
            self._images[key] = named_image(self.engine, name, progress)
        return self._images[key]

    def how_to_get(self, addon: Addon) -> str | None:
        built = has_libraries(self.engine, addon.name, "cuda", self.settings)
        return None if built else f"runner images build {addon.name}"

    def start(self, needs: Needs, output: Sink, log: Sink) -> Handle:
        image = self.prepare(needs, Progress())
        with _token_file(needs) as token:
            request = container_request(self.engine, needs, self.settings, image, token)
            with self.engine.explained(f"start a container for {needs.label}"):
                container = Container(self.engine, request, needs, output, log)
        container.base_image = self._bases.get(needs.base)
        return container

    def clear_leftovers(self) -> int:
        with self.engine.explained("list its containers"):
            ours = self.engine.api.containers(all=True, filters={"label": owners.LABEL})
        cleared = sum(
            remove(self.engine, found["Id"]) for found in ours if owners.is_dead(found["Labels"][owners.LABEL])
        )
        for file in Path(tempfile.gettempdir()).glob(f"{_TOKEN_PREFIX}*"):
            if owners.is_dead(file.name.split(".")[1]):
                with suppress(OSError):  # It may be another user's.
                    file.unlink()
                    cleared += 1
        return cleared


@contextmanager
def _token_file(needs: Needs) -> Iterator[Path | None]:
    """The Hub token or a service's key, in a file, as `docker inspect` shows variables. Its mount outlives it."""
    if not (token := hub_token(needs) or needs.secret):
        yield None
        return
    with tempfile.NamedTemporaryFile("w", prefix=f"{_TOKEN_PREFIX}{owners.owner()}.") as file:
        file.write(token)
        file.flush()
        yield Path(file.name)
