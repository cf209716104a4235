"""Our pinned images as SIF files: exported from Docker, converted once, and kept.

Only the libraries are converted. Our source is mounted, so a change to it costs no conversion.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from runner.core.cache import locked
from runner.core.errors import UserError
from runner.core.progress import Progress
from runner.launchers.containers.engine import Engine, connect
from runner.launchers.containers.images import build_images, packed
from runner.launchers.containers.recipes import builds_of
from runner.spec.launcher import Launcher

# Every kernel mounts this, and no worker spends CPU time on unpacking libraries.
_UNCOMPRESSED = "--mksquashfs-args=-noI -noD -noF -noX -no-duplicates"
_MAGIC, _MAGIC_AT, _ID_AT = b"SIF_MAGIC\0", slice(32, 42), slice(48, 64)
# These would add the user's own mounts, variables, overlays or namespaces to every container.
_INTRUSIVE = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|OVERLAY.*|NV|NVCCLI|CONTAINALL|COMPAT))")


def sif_of(name: str, variant: str, settings: Launcher, folder: Path) -> Path:
    return folder / f"{builds_of(name, variant, settings)[-1].base.replace(':', '-')}.sif"


def export_image(name: str, variant: str, settings: Launcher, folder: Path, progress: Progress) -> Path:
    """An image's SIF file in `folder`. If it is not there yet, it is made from an archive there, or else from Docker.

    On a machine without Apptainer it gives the archive, which the first run on one that has it converts.
    """
    tag, sif = builds_of(name, variant, settings)[-1].base, sif_of(name, variant, settings, folder)
    if sif.is_file():  # Before the lock, as a shared folder may be read-only.
        return sif
    archive = sif.with_suffix(".tar")
    with locked(folder / f".{sif.name}"):
        if sif.is_file():
            return sif
        if not archive.is_file():
            try:
                engine = connect()
            except UserError as error:
                base = f"RUNNER_BASE_IMAGE={shlex.quote(settings.base_image)} " if settings.base_image else ""
                raise UserError(
                    f"there is no {sif}, and no Docker engine to make it ({error}); on a machine that has one, run "
                    f"`{base}runner images export {name} --device {variant} --output DIR` with this release and base "
                    "image, and copy the file here; or set `image` to a .sif"
                ) from error
            build_images(engine, [name], variant, settings, progress)
            progress.step(f"exporting {tag}")
            _write_archive(engine, tag, archive)
        if not shutil.which("apptainer"):
            return archive
        progress.note(f"converting to {sif}; this is done once, and may take minutes")
        _convert(archive, sif)
        archive.unlink()
    return sif


def identity(sif: Path) -> str:
    """The id that a SIF file got when it was built. Hashing gigabytes in every task would take too long."""
    try:
        with sif.open("rb") as file:
            header = file.read(_ID_AT.stop)
    except OSError as error:
        raise UserError(f"the image {sif} cannot be read: {error.strerror}; correct `image`") from None
    if header[_MAGIC_AT] != _MAGIC or len(header) < _ID_AT.stop:
        raise UserError(f"{sif} is not a SIF image; copy it again, or make one with `apptainer build`")
    return f"sif:{uuid.UUID(bytes=header[_ID_AT])}"


def host_environment() -> dict[str, str]:
    """The variables that the `apptainer` command may see."""
    return {name: value for name, value in os.environ.items() if not _INTRUSIVE.fullmatch(name)}


def fault_of(*command: str | Path, **variables: str) -> str | None:
    """Run a command to its end. If it fails, returns the last that it said."""
    environment = host_environment() | variables
    done = subprocess.run(command, env=environment, input="", capture_output=True, text=True, errors="replace")
    said = " ".join(done.stderr.strip().splitlines()[-3:]) or f"exit code {done.returncode}"
    return said if done.returncode else None


def _write_archive(engine: Engine, tag: str, archive: Path) -> None:
    """One flat file system. Apptainer would compress and unpack each layer of a `docker save` first."""
    partial = archive.with_name(f".{archive.name}")
    with engine.explained(f"export {tag}"):
        container = engine.api.create_container(tag, ["true"], network_disabled=True)["Id"]
        try:
            # An image's variables are no part of its files, so they go where Apptainer looks for them.
            variables = engine.api.inspect_container(container)["Config"]["Env"]
            script = "".join(f"export {shlex.quote(variable)}\n" for variable in variables)
            with packed({".singularity.d/env/10-image.sh": script.encode()}) as addition:
                engine.api.put_archive(container, "/", addition.read())
            with partial.open("wb") as file:
                file.writelines(engine.api.export(container))
            partial.replace(archive)
        finally:
            partial.unlink(missing_ok=True)
            engine.api.remove_container(container)


def _convert(archive: Path, sif: Path) -> None:
    partial = sif.with_name(f".{sif.name}")
    unpack = ["tar", "--extract", "--preserve-permissions", "--anchored", "--exclude=dev/*", f"--file={archive}"]
    build = ["apptainer", "build", "--force"]
    with tempfile.TemporaryDirectory(prefix="evenbench-sif-", dir=os.environ.get("APPTAINER_TMPDIR")) as root:
        Path(root).chmod(0o755)
        try:
            fault = fault_of(*unpack, "--directory", root) or fault_of(*build, _UNCOMPRESSED, partial, root)
            if fault and "unknown flag" in fault:  # Before Apptainer 1.4.
                fault = fault_of(*build, partial, root)
            if fault:
                raise UserError(
                    f"{archive} could not be converted: {fault}; copy it again if it is cut short, "
                    "or set APPTAINER_TMPDIR to a folder with three times its size free"
                )
            partial.replace(sif)
        finally:
            partial.unlink(missing_ok=True)
