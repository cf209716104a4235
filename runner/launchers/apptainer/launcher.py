"""The `apptainer` launcher: a container for each worker, as the user and with no daemon."""

import csv
import io
import os
import shutil
import tempfile
from pathlib import Path

from runner.core.errors import UserError
from runner.core.paths import PACKAGE, sif_folder
from runner.core.progress import Progress
from runner.launchers.apptainer.images import export_image, fault_of, host_environment, identity, sif_of
from runner.launchers.base import Handle, Needs, Sink, WorkerLauncher
from runner.launchers.containers import owners
from runner.launchers.containers.environment import WORKER, binds_of, environment_of, hub_token
from runner.launchers.containers.mounts import Bind
from runner.launchers.containers.recipes import SOURCE, recipe_for
from runner.launchers.process import ProcessHandle
from runner.spec.addon import Addon
from runner.spec.experiment import is_sif
from runner.spec.launcher import Launcher

_FOLDER_PREFIX = "evenbench-apptainer."
# No PID namespace: the GPU's driver knows processes by the host's ids. `--no-eval` keeps values text.
_EXEC = ("apptainer", "exec", "--contain", "--cleanenv", "--no-eval", "--no-privs", "--pwd=/")
_NO_NETWORK = ("--net", "--network=none")
# Our source comes first, and a given image keeps its own search path.
_WITH_SOURCE = ("sh", "-c", f'export PYTHONPATH="{SOURCE}${{PYTHONPATH:+:$PYTHONPATH}}"; exec "$@"', "sh")


class ApptainerLauncher(WorkerLauncher):
    name = "apptainer"

    def __init__(self, settings: Launcher) -> None:
        if not shutil.which("apptainer"):
            raise UserError("there is no `apptainer` on PATH; try `module load apptainer`, or use --launcher process")
        self._settings = settings
        self._temporary = Path(os.environ.get("APPTAINER_TMPDIR") or tempfile.gettempdir())
        self._images: dict[object, Path] = {}
        self._cuts_network = False

    def prepare(self, needs: Needs, progress: Progress) -> Path:
        if needs.image and not is_sif(needs.image):
            raise UserError(
                f"experiment `{needs.label}` names the image {needs.image}, but Apptainer needs a .sif file; "
                "make one with `apptainer pull`, and set `image` to its path"
            )
        recipe = recipe_for(needs, self._settings)
        key = needs.image or (*recipe[:2], needs.base)
        if key not in self._images:
            image = Path(key) if isinstance(key, str) else export_image(*recipe, sif_folder(), progress)
            identity(image)  # Refuses a file that is no image.
            if not self._images:
                self._cuts_network = self._try_out(image, progress)
            self._images[key] = image
        return self._images[key]

    def how_to_get(self, addon: Addon) -> str | None:
        sif = sif_of(addon.name, "cuda", self._settings, sif_folder())
        return None if sif.is_file() or sif.with_suffix(".tar").is_file() else f"runner images export {addon.name}"

    def start(self, needs: Needs, output: Sink, log: Sink) -> Handle:
        image = self.prepare(needs, Progress())
        binds = binds_of(needs, self._settings) | {Path(SOURCE, PACKAGE.name): Bind(PACKAGE)}
        # Apptainer mounts in the order given, and an outer place would hide an inner one.
        options = [_mount(place, binds[place]) for place in sorted(binds)]
        options += ["--nv"] if needs.gpus else []
        options += _NO_NETWORK if self._cuts_network and not needs.has_network else []
        # Apptainer has started threads before its process could be pinned from outside.
        pinning = ["taskset", "-c", ",".join(map(str, needs.cpus))] if needs.cpus else []
        image_id, folder = identity(image), self._new_folder()
        command = [*pinning, *_exec_in(folder), *options, str(image), *_WITH_SOURCE, *WORKER]
        try:
            handle = ProcessHandle(command, self._environment(needs) | {"APPTAINER_TMPDIR": folder}, output, log)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        handle.image_id, handle.base_image, handle.folder = image_id, needs.base, folder
        return handle

    def clear_leftovers(self) -> int:
        boot = owners.owner().partition("_")[0]  # Other nodes may share the folder, and their runs seem dead here.
        folders = self._temporary.glob(f"{_FOLDER_PREFIX}{boot}_*")
        dead = [folder for folder in folders if owners.is_dead(folder.name.split(".")[1])]
        for folder in dead:
            shutil.rmtree(folder, ignore_errors=True)  # It may be another user's.
        return sum(not folder.exists() for folder in dead)

    def _try_out(self, image: Path, progress: Progress) -> bool:
        """Whether a container can be cut off the network, which many sites forbid. Raises if none starts at all."""
        folder = self._new_folder()
        try:
            if not fault_of(*_exec_in(folder), *_NO_NETWORK, image, "true", APPTAINER_TMPDIR=folder):
                return True
            if fault := fault_of(*_exec_in(folder), image, "true", APPTAINER_TMPDIR=folder):
                fix = "set APPTAINER_UNSQUASH=1, which needs no FUSE" if "/dev/fuse" in fault else "mend that"
                raise UserError(f"Apptainer cannot start {image}: {fault}; {fix}, or use --launcher process")
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        progress.note("Apptainer may not make network namespaces here, so workers keep the machine's network")
        return False

    def _environment(self, needs: Needs) -> dict[str, str]:
        """Variables travel in Apptainer's environment, since any user can read its command line."""
        inside = environment_of(needs, self._settings)
        if self._settings.memory_mb:
            inside["RUNNER_MEMORY_MB"] = str(self._settings.memory_mb)
        if token := hub_token(needs):
            inside["HF_TOKEN"] = token
        if needs.service and needs.service.secret and needs.secret:
            inside[needs.service.secret] = needs.secret
        return host_environment() | {f"APPTAINERENV_{name}": value for name, value in inside.items()}

    def _new_folder(self) -> str:
        """A container's home and /tmp, as Apptainer's own hold only 64 MB.

        It is its APPTAINER_TMPDIR too: an image that cannot be mounted is unpacked there, and a kill would leave that.
        """
        folder = tempfile.mkdtemp(prefix=f"{_FOLDER_PREFIX}{owners.owner()}.", dir=self._temporary)
        Path(folder, "home").mkdir()
        return folder


def _exec_in(folder: str) -> list[str]:
    return [*_EXEC, f"--workdir={folder}", f"--home={folder}/home:/evenbench/home"]


def _mount(place: Path, bind: Bind) -> str:
    """`--mount` is read as CSV, so unlike `--bind` it can name a path with a comma or a colon."""
    line = io.StringIO()
    fields = ["type=bind", f"source={bind.source}", f"destination={place}", *([] if bind.writable else ["ro"])]
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"
