"""Picks the launcher, and says why."""

from collections.abc import Sequence

from runner.errors import UserError
from runner.launchers.base import Needs, WorkerLauncher
from runner.launchers.process import ProcessLauncher
from runner.progress import Progress
from runner.spec.launcher import Launcher


def choose_launcher(settings: Launcher, needs: Sequence[Needs], progress: Progress) -> tuple[WorkerLauncher, str]:
    """A launcher that is ready for all of `needs`, and the reason for it."""
    if settings.name != "auto":
        return _ready(settings.name, settings, needs, progress), "asked for"
    try:
        launcher, reason = _ready("docker", settings, needs, progress), "an engine answers and the images are ready"
    except UserError as error:
        if any(need.image for need in needs):
            raise
        launcher, reason = _ready("process", settings, needs, progress), f"Docker cannot be used: {error}"
    progress.note(f"launcher: {launcher.name}, as {reason}")
    return launcher, reason


def _ready(name: str, settings: Launcher, needs: Sequence[Needs], progress: Progress) -> WorkerLauncher:
    launcher = _create(name, settings)
    if cleared := launcher.clear_leftovers():
        progress.note(f"removed {cleared} container(s) that a dead run had left")
    for need in {(need.backend, need.image, bool(need.gpus)): need for need in needs}.values():
        launcher.prepare(need, progress)
    return launcher


def _create(name: str, settings: Launcher) -> WorkerLauncher:
    if name == "process":
        return ProcessLauncher(settings)
    from runner.launchers.docker import DockerLauncher

    return DockerLauncher(settings)
