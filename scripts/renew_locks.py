"""Renews the tested versions and the images' locks from pyproject.toml. With `--keep`, no version is raised.

`requirements/constraints.txt` holds one version of everything, and each `docker/<backend>/` holds hashes for those
versions: `common.txt` for both variants, then `cpu.txt` or `cuda.txt`. A backend leaves out what `pytorch` has,
and one that needs nothing for CUDA has no `cuda.txt`, and so no such variant.
An add-on, in a folder within its backend's, has only `cuda`. Its `stubs.txt` holds what the index has no wheel of.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from runner.launchers.containers.recipes import addons, backends, foundation

ROOT = Path(__file__).resolve().parent.parent
CONSTRAINTS = ROOT / "requirements" / "constraints.txt"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
HEADER = "# Written by `make locks`.\n"
# Raised by hand, as it decides the CUDA version and so the base image and the oldest driver.
TORCH = "torch==2.13.0"
# What the default build of torch brings, and its CPU build does not.
CUDA_ONLY = re.compile(r"torch==|triton==|cuda-|nvidia-(?!ml-py)")
# No worker imports these, so images leave them out.
HOST_ONLY = ("arro3-io", "docker", "plotly", "tomli-w")
# Not `summarization`, whose library has no wheel.
IN_EVERY_IMAGE = ("evaluate", "retrieval", "translation", "speech", "detection")
STUBS = [stub["name"] for stub in PYPROJECT["tool"]["uv"]["dependency-metadata"]]

Lock = dict[str, str]  # From `name==version` to its whole entry.


def resolve(*arguments: str | Path, requirements: str = "") -> Lock:
    """One resolution, valid on every Python that the project supports."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--universal", "--python-version=3.11"]
    command += ["--fork-strategy=fewest", "--no-header", "--no-annotate", "--system-certs", *map(str, arguments)]
    command += [f"--no-build-isolation-package={name}" for name in STUBS]  # Fail, rather than download a wheel.
    command += ["-"] if requirements else []
    text = subprocess.run(command, input=requirements, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT).stdout
    return {entry.split()[0]: entry for entry in re.findall(r"^\w.*\n(?: .*\n)*", text, re.MULTILINE)}


def write(path: Path, lock: Lock) -> None:
    path.write_text(HEADER + "".join(lock.values()))


def renew_constraints(keep: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        preferred = Path(folder, "preferred.txt")
        preferred.write_text(CONSTRAINTS.read_text() if keep else "")
        lock = resolve("pyproject.toml", "--all-extras", "--output-file", preferred, requirements=TORCH)
    write(CONSTRAINTS, lock)


def hashed(*extras: str) -> Lock:
    chosen = [f"--extra={extra}" for extra in (*extras, *IN_EVERY_IMAGE)]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as excluded:
        print(*HOST_ONLY, sep="\n", file=excluded, flush=True)
        limits = ("--constraints", CONSTRAINTS, "--excludes", excluded.name)
        return resolve("pyproject.toml", *chosen, *limits, "--generate-hashes")


def cuda_extra(backend: str) -> str:
    return f"{backend}-gpu" if f"{backend}-gpu" in PYPROJECT["project"]["optional-dependencies"] else backend


def renew_backend(backend: str, inherited: Lock) -> None:
    cpu = {pin: entry for pin, entry in hashed(backend).items() if not CUDA_ONLY.match(pin)}
    cuda = hashed(cuda_extra(backend))
    if backend == foundation():
        cpu[TORCH] = f"{TORCH}\n"  # The default index lists no hashes for the CPU build.
    common = {pin: entry for pin, entry in cpu.items() if cuda.get(pin) == entry}
    for name, lock, given in (("common", common, {}), ("cpu", cpu, common), ("cuda", cuda, common)):
        own = {pin: entry for pin, entry in lock.items() if pin not in given and pin not in inherited}
        if own or name != "cuda":
            write(ROOT / "docker" / backend / f"{name}.txt", own)


def renew_addon(addon: str, backend: str) -> None:
    inherited, folder = hashed(cuda_extra(backend)), ROOT / "docker" / backend / addon
    own = {pin: entry for pin, entry in hashed(addon).items() if pin not in inherited}
    stubs = {pin: entry for pin, entry in own.items() if pin.partition("==")[0] in STUBS}
    write(folder / "common.txt", {})
    write(folder / "cuda.txt", {pin: entry for pin, entry in own.items() if pin not in stubs})
    write(folder / "stubs.txt", stubs)


def main() -> None:
    if sys.argv[1:] not in ([], ["--keep"]):
        sys.exit(f"usage: {sys.argv[0]} [--keep]")
    renew_constraints(keep="--keep" in sys.argv)
    installer = resolve("--generate-hashes", "--constraints", CONSTRAINTS, requirements="uv")
    write(ROOT / "docker" / foundation() / "installer.txt", installer)
    for backend in backends():
        renew_backend(backend, {} if backend == foundation() else hashed(foundation()))
    for addon, backend in addons().items():
        renew_addon(addon, backend)


if __name__ == "__main__":
    main()
