"""What goes into each image, and the name that follows from that.

An image is a chain of builds from `docker/`: the common libraries, those of the backend, those of an add-on if it is
one, then our source. A tag is a hash of a build's files and of its base's name, so images that were loaded from
another machine are found too.
"""

import os
import re
import ssl
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.core.paths import PACKAGE, bundled
from runner.launchers.base import Needs
from runner.spec.features import BACKENDS
from runner.spec.launcher import Launcher
from runner.spec.service import Service

VARIANTS = ("cpu", "cuda")
CPU_BASE = "ubuntu:24.04"  # The system and the Python of the CUDA base.
CUDA_VERSION = (13, 0)
MIN_DRIVER = 580
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
SOURCE = "/evenbench/source"  # In a container, the folder that holds our package.


@dataclass(frozen=True)
class Build:
    tag: str
    base: str
    variant: str
    files: dict[str, bytes]  # Read with the hash, as a file may be edited while an earlier build runs.
    installs: bool  # Whether it needs wheels, certificates and a network.


def foundation() -> str:
    """The backend whose image sets up the system. The others build on it, and read models and data through it."""
    [script] = bundled("docker").glob("*/system.sh")
    return script.parent.name


def backends() -> list[str]:
    """The backends that have an image."""
    names = (file.parent.name for file in bundled("docker").glob("*/Dockerfile") if file.parent.name != "source")
    return sorted(names, key=lambda name: (name != foundation(), name))


def addons() -> dict[str, str]:
    """The images that are built only when they are needed, each with the backend that it adds to. All are for CUDA."""
    folders = (file.parent for file in sorted(bundled("docker").glob("*/*/Dockerfile")))
    return {folder.name: folder.parent.name for folder in folders}


def services() -> list[str]:
    """The backends whose images stand on their makers' own. They are built only when they are needed."""
    return [name for name, backend in BACKENDS.ours().items() if backend.makers_images]


def recipe_for(needs: Needs, settings: Launcher) -> tuple[str, str, Launcher]:
    """The name, the variant and the settings of the image that a worker runs in, unless it names an `image`."""
    if not needs.service:
        return needs.our_image, needs.variant, settings
    return foundation(), "cpu", settings.model_copy(update={"base_image": needs.base or settings.base_image})


def recipe_named(name: str, variant: str, settings: Launcher) -> tuple[str, str, Launcher]:
    """As `recipe_for`, for one of `backends`, `addons` or `services`. A service's worker is only its client."""
    if name not in services():
        return name, variant, settings
    return recipe_for(Needs(name, name, service=Service(), base=BACKENDS[name].makers_images[variant]), settings)


def has_cuda_variant(backend: str) -> bool:
    return (bundled("docker") / backend / "cuda.txt").is_file()


def builds_of(name: str, variant: str, settings: Launcher) -> list[Build]:
    """The builds of a backend's image or an add-on's, in order. The last gives the image that workers run."""
    if (backend := addons().get(name, name)) not in backends():
        raise UserError(f"there is no image for {name}; set `image`, or use --launcher process")
    folders = [bundled("docker") / each for each in dict.fromkeys([foundation(), backend])]
    if name != backend:
        folders, variant = [*folders, folders[-1] / name], "cuda"
    variant = variant if has_cuda_variant(backend) else "cpu"
    base = settings.base_image or os.environ.get("RUNNER_BASE_IMAGE") or _default_base(variant)
    builds, unused = [], {f"{other}.txt" for other in VARIANTS if other != variant}
    for folder in folders:
        files = {file.name: file for file in folder.iterdir() if file.name not in unused}
        builds.append(_build(f"{folder.name}-libraries", base, variant, files, installs=True))
        base = builds[-1].tag
    return [*builds, _build(name, base, variant, _source_files(), installs=False)]


def ca_bundle(settings: Launcher) -> Path | None:
    """The certificates that were set, else those that the host trusts: a proxy's are often among them."""
    if path := _setting(settings.ca_bundle, "RUNNER_CA_BUNDLE"):
        if not path.is_file():
            raise UserError(f"the CA bundle {path} is not a file; correct `ca_bundle` or RUNNER_CA_BUNDLE")
        return path
    trusted = [*map(os.environ.get, CA_VARIABLES), ssl.get_default_verify_paths().cafile]
    return next((Path(file).resolve() for file in trusted if file and Path(file).is_file()), None)


def supplies(build: Build, settings: Launcher) -> dict[str, Path]:
    """The certificates, and those of the local wheels that the build's locks name."""
    # `make setup` finds the CPU build of torch through PIP_FIND_LINKS, so an image must too.
    of_pip = filter(Path.is_dir, map(Path, os.environ.get("PIP_FIND_LINKS", "").split()))
    bundle, folder = ca_bundle(settings), _setting(settings.wheels, "RUNNER_WHEELS") or next(of_pip, None)
    if folder and not folder.is_dir():
        raise UserError(f"{folder} is not a folder of wheels; correct `wheels` or RUNNER_WHEELS")
    locks = "\n".join(content.decode() for name, content in build.files.items() if name.endswith(".txt"))
    pins = {_pin(*pin) for pin in re.findall(r"^(\S+)==(\S+)", locks, re.MULTILINE)}
    if build.variant == "cpu":
        pins |= {f"{pin}+cpu" for pin in pins}
    wheels = [file for file in sorted(folder.glob("*-*-*.whl")) if file.is_file()] if folder else []
    files = {f"wheels/{wheel.name}": wheel for wheel in wheels if _pin(*wheel.name.split("-")[:2]) in pins}
    return files | ({"ca-bundle.pem": bundle} if bundle else {})


def _build(name: str, base: str, variant: str, files: dict[str, Path], *, installs: bool) -> Build:
    contents = {name: file.read_bytes() for name, file in sorted(files.items()) if file.is_file()}
    digest = digest_of_value([base, {name: sha256(content).hexdigest() for name, content in contents.items()}])
    return Build(f"evenbench-{name}:{variant}-{digest[:12]}", base, variant, contents, installs)


def _default_base(variant: str) -> str:
    dockerfile = (bundled("docker") / foundation() / "Dockerfile").read_text()
    return CPU_BASE if variant == "cpu" else str(re.findall(r"^ARG BASE=(\S+)", dockerfile, re.MULTILINE)[0])


def _source_files() -> dict[str, Path]:
    names = (file.relative_to(PACKAGE) for file in PACKAGE.rglob("*"))
    ours = (name for name in names if not any(part.startswith((".", "__pycache__", "_bundled")) for part in name.parts))
    return {"Dockerfile": bundled("docker") / "source" / "Dockerfile"} | {f"runner/{n}": PACKAGE / n for n in ours}


def _setting(given: str | None, variable: str) -> Path | None:
    text = given or os.environ.get(variable)
    return Path(text).expanduser().resolve() if text else None


def _pin(name: str, version: str) -> str:
    return f"{re.sub(r'[-_.]+', '-', name).lower()}=={version}"
