"""Picks the launcher, and says why."""

import shutil
from collections.abc import Sequence
from pkgutil import resolve_name

from runner.core.errors import UserError
from runner.core.progress import Progress
from runner.launchers.base import Needs, WorkerLauncher
from runner.spec.experiment import is_sif
from runner.spec.features import BACKENDS
from runner.spec.launcher import Launcher

# Imported when chosen, as Docker's SDK is slow to load.
_LAUNCHERS = {
    "docker": "runner.launchers.docker.launcher:DockerLauncher",
    "apptainer": "runner.launchers.apptainer.launcher:ApptainerLauncher",
    "process": "runner.launchers.process:ProcessLauncher",
}
_DOCKER_IS_READY = "an engine answers and the images are ready"


def choose_launcher(
    settings: Launcher, needs: Sequence[Needs], progress: Progress, *, docker: bool = True
) -> tuple[WorkerLauncher, str]:
    """A launcher that is ready for all of `needs`, and the reason for it. Without `docker`, `auto` passes that by."""
    if settings.name != "auto":
        return _ready(settings.name, settings, needs, progress), "asked for"
    launcher, reason = _first_that_works(settings, needs, progress, docker)
    progress.note(f"launcher: {launcher.name}, as {reason}")
    return launcher, reason


def _first_that_works(
    settings: Launcher, needs: Sequence[Needs], progress: Progress, docker: bool
) -> tuple[WorkerLauncher, str]:
    images = [need.named_image for need in needs if need.named_image]
    if any(map(is_sif, images)) or (images and not docker):
        return _ready("apptainer", settings, needs, progress), "an experiment names an image for it"
    if images:
        return _ready("docker", settings, needs, progress), _DOCKER_IS_READY
    if foreign := next((need.backend for need in needs if not BACKENDS[need.backend].has_image), None):
        return _ready("process", settings, needs, progress), f"the backend {foreign} has no image"
    if extra := next((need.extra for need in needs if need.extra), None):
        return _ready("process", settings, needs, progress), f"our images lack {extra}"
    faults = []
    if docker:
        try:
            return _ready("docker", settings, needs, progress), _DOCKER_IS_READY
        except UserError as error:
            faults.append(f"Docker cannot be used: {error}")
    if shutil.which("apptainer") or not docker:
        try:
            return _ready("apptainer", settings, needs, progress), "; ".join([*faults, "Apptainer's images are ready"])
        except UserError as error:
            faults.append(f"Apptainer cannot be used: {error}")
    return _ready("process", settings, needs, progress), "; and ".join(faults)


def _ready(name: str, settings: Launcher, needs: Sequence[Needs], progress: Progress) -> WorkerLauncher:
    if name != "apptainer" and (need := next((each for each in needs if is_sif(each.image or "")), None)):
        raise UserError(f"experiment `{need.label}` names a .sif image; use --launcher apptainer, or drop `image`")
    launcher: WorkerLauncher = resolve_name(_LAUNCHERS[name])(settings)
    if cleared := launcher.clear_leftovers():
        progress.note(f"removed {cleared} container(s) that a dead run had left")
    for need in needs:
        launcher.prepare(need, progress)
    return launcher
