"""Builds, pulls and lists images in the Docker engine. Apptainer's images are exported from these."""

import errno
import io
import os
import re
import socket
import tarfile
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from docker.errors import ImageNotFound

from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.core.progress import Progress, log
from runner.launchers.containers.engine import Engine
from runner.launchers.containers.environment import proxies
from runner.launchers.containers.recipes import (
    VARIANTS,
    Build,
    addons,
    backends,
    builds_of,
    recipe_named,
    services,
    supplies,
)
from runner.spec.launcher import Launcher

Details = dict[str, Any]  # What the engine says of an image.

_OUR_TAG = re.compile(r"(?:localhost/)?(evenbench-(\w+)(-libraries)?:(cpu|cuda)-[0-9a-f]{12})")
_IMAGE_NAME = re.compile(r"\w[\w.:@-]*(/\w[\w.:@-]*)*", re.ASCII)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_LOG_LINES = 12
_BUILD_FIX = "Without a registry or an index, set RUNNER_BASE_IMAGE and RUNNER_WHEELS; behind a proxy, RUNNER_CA_BUNDLE"


@dataclass(frozen=True)
class Image:
    tag: str
    id: str
    backend: str
    variant: str
    size_mb: float
    created: datetime
    current: bool  # The next run would use it.


def build_images(
    engine: Engine, names: Iterable[str], variant: str, settings: Launcher, progress: Progress, *, rebuild: bool = False
) -> list[str]:
    """Build what is missing of the images of these backends and add-ons, and return their tags."""
    chains = [builds_of(name, variant, settings) for name in names]
    for build in {build.tag: build for chain in chains for build in chain}.values():
        with engine.explained(f"build {build.tag}"), _build_lock(engine, build, progress):
            if rebuild or not _is_built(engine, build):
                _run_build(engine, build, settings, progress, rebuild)
    return [chain[-1].tag for chain in chains]


def has_libraries(engine: Engine, name: str, variant: str, settings: Launcher) -> bool:
    """Whether building this image would download nothing."""
    with engine.explained("list its images"):
        return all(_is_built(engine, build) for build in builds_of(name, variant, settings) if build.installs)


def named_image(engine: Engine, name: str, progress: Progress) -> Details:
    """An image by its name, pulled if it is not here."""
    if not _IMAGE_NAME.fullmatch(name):  # The SDK would put it in a URL as it is.
        raise UserError(f"`{name}` is not the name of an image; correct `image`, as in my-team/torch:2.13")
    with engine.explained(f"get the image {name} (correct `image`, or `docker login`)"):
        if not _inspect(engine, name):
            progress.step(label := f"pulling {name}")
            _follow(engine.api.pull(name, stream=True, decode=True), label, progress, "Correct `image`")
        return dict(engine.api.inspect_image(name))  # type: ignore[no-untyped-call]


def list_images(engine: Engine, settings: Launcher) -> list[Image]:
    """The images that workers run, without those that they are built on."""
    names = [*backends(), *addons(), *services()]
    wanted = {builds_of(*recipe_named(name, variant, settings))[-1].tag for name in names for variant in VARIANTS}
    with engine.explained("list its images"):
        listed = engine.api.images()
    images = []
    for image in listed:
        for match in filter(None, map(_OUR_TAG.fullmatch, image.get("RepoTags") or ())):
            tag, backend, libraries, variant = match.groups()
            if not libraries:
                created = datetime.fromtimestamp(image["Created"], UTC)
                images.append(Image(tag, image["Id"], backend, variant, image["Size"] / 1e6, created, tag in wanted))
    return sorted(images, key=lambda image: (not image.current, image.backend, image.variant, image.created))


def _inspect(engine: Engine, name: str) -> Details | None:
    try:
        return dict(engine.api.inspect_image(name))  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return None


def _is_built(engine: Engine, build: Build) -> bool:
    """Whether the image is there, and lies on its base as that is now. A base's name may pass to another image."""
    image, base = _inspect(engine, build.tag), _inspect(engine, build.base)
    if not image or not base:
        return bool(image)
    below = base["RootFS"]["Layers"]
    return bool(image["RootFS"]["Layers"][: len(below)] == below)


@contextmanager
def _build_lock(engine: Engine, build: Build, progress: Progress) -> Iterator[None]:
    """Let one run at a time build a tag. An abstract socket locks among all users, and dies with its process."""
    name = "\0evenbench-" + digest_of_value([engine.address, build.tag])
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            try:
                lock.bind(name)
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            progress.step(f"waiting for another run to build {build.tag}")
            time.sleep(0.5)
        yield


def _run_build(engine: Engine, build: Build, settings: Launcher, progress: Progress, rebuild: bool) -> None:
    arguments, supplied = {"BASE": build.base}, {}
    if build.installs:
        progress.note(f"installing libraries on {build.base}; this is done once, and may take minutes")
        arguments |= {"VARIANT": build.variant} | proxies() | _index()
        supplied = supplies(build, settings)
    progress.step(label := f"building {build.tag}")
    with packed({**build.files, **supplied}) as context:
        messages = engine.api.build(
            fileobj=context,
            custom_context=True,
            tag=build.tag,
            buildargs=arguments,
            network_mode="host",
            nocache=rebuild,
            rm=True,
            forcerm=True,
            decode=True,
        )
        _follow(messages, label, progress, _BUILD_FIX)


def _index() -> dict[str, str]:
    url = os.environ.get("PIP_INDEX_URL", "")
    if "@" in url:
        log.warning("PIP_INDEX_URL is not used for images, whose history would keep its password; set RUNNER_WHEELS")
    return {"PIP_INDEX_URL": url} if url.startswith("http") and "@" not in url else {}


def packed(files: dict[str, bytes | Path]) -> IO[bytes]:
    """A temporary tar file, with no owners or dates, and readable by all, whatever the caller's umask."""
    context = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    with tarfile.open(fileobj=context, mode="w") as archive:
        for folder in sorted({parent for name in files for parent in Path(name).parents[:-1]}):
            entry = tarfile.TarInfo(str(folder))
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
        for name, content in files.items():
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = file.seek(0, io.SEEK_END), 0o644
                file.seek(0)
                archive.addfile(entry, file)
    context.seek(0)
    return context


def _follow(messages: Iterable[dict[str, Any]], label: str, progress: Progress, fix: str) -> None:
    """Show the progress of a build or a pull, and raise its error: these answer 200, and fail in the stream."""
    tail: deque[str] = deque(maxlen=_LOG_LINES)
    for message in messages:
        if error := message.get("error") or message.get("errorDetail", {}).get("message"):
            raise UserError("\n    ".join([f"{label} failed: {error.strip().rstrip('.')}. {fix}.", *tail]))
        for line in filter(str.strip, _COLOURS.sub("", message.get("stream", "")).splitlines()):
            tail.append(line)
            log.debug("%s", line)
            if step := re.match(r"step (\d+)/(\d+)", line, re.IGNORECASE):
                progress.step(label, int(step[1]) - 1, int(step[2]))
            elif line.startswith("note: "):
                progress.note(line.removeprefix("note: "))
