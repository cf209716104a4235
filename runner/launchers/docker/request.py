"""The request that creates a worker's container, in the words of the engine's API."""

import os
import re
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.core.paths import SECRET_PATH_VARIABLE
from runner.launchers.base import Needs
from runner.launchers.containers import owners
from runner.launchers.containers.engine import Engine
from runner.launchers.containers.environment import WORKER, binds_of, environment_of
from runner.launchers.containers.images import Details
from runner.launchers.containers.mounts import Bind
from runner.launchers.containers.recipes import SOURCE
from runner.machine import cgroups
from runner.spec.launcher import Launcher

_HOME = "/var/tmp"  # Any user may write there, in any image, and it goes with the container.
_TOKEN = Path("/evenbench/token")
_CPU_PERIOD_US = 100_000  # The kernel's default.
_FIRST_PODMAN_WITH_CDI = [5, 4]  # Earlier ones accept the request, and give no GPU.


def check_abilities(engine: Engine, needs: Needs, settings: Launcher) -> None:
    """Refuse what the engine cannot do, since it would drop that with a warning at most."""
    if settings.memory_mb and not engine.memory_limit:
        raise UserError(
            "this Docker engine cannot limit memory; remove `memory_mb`, or give the engine the memory cgroup"
        )
    if needs.gpus and engine.podman and [*map(int, re.findall(r"\d+", engine.version))] < _FIRST_PODMAN_WITH_CDI:
        raise UserError(f"Podman {engine.version} cannot be asked for a GPU; use 5.4 or later, or --launcher process")


def container_request(
    engine: Engine, needs: Needs, settings: Launcher, image: Details, token: Path | None
) -> dict[str, Any]:
    binds = binds_of(needs, settings)
    built_in = dict(entry.partition("=")[::2] for entry in image["Config"].get("Env") or ())
    environment = environment_of(needs, settings) | {
        "HOME": _HOME,
        "PYTHONPATH": ":".join(dict.fromkeys(filter(None, [SOURCE, built_in.get("PYTHONPATH")]))),
        # CUDA images say `all`, which an engine whose default runtime is NVIDIA's obeys.
        "NVIDIA_VISIBLE_DEVICES": ",".join(needs.gpus) if needs.gpus and not engine.gpu_by_cdi else "void",
    }
    if token:
        binds[_TOKEN] = Bind(token)
        environment["HF_TOKEN_PATH" if needs.online else SECRET_PATH_VARIABLE] = str(_TOKEN)
    host_config = _host_config(engine, needs, settings, binds)
    # A container lives in the engine's cgroup, and would escape the quota of a CI job or a service.
    if quota := cgroups.cpu_quota():
        environment[cgroups.QUOTA_VARIABLE] = str(quota)
        if engine.cpu_quota:
            host_config |= {"CpuPeriod": _CPU_PERIOD_US, "CpuQuota": round(quota * _CPU_PERIOD_US)}
    cpus = ",".join(map(str, needs.cpus))
    host_config["CpusetCpus"] = cpus if engine.cpuset else ""
    pinning = ["taskset", "-c", cpus] if cpus and not engine.cpuset else []
    return {
        "Image": image["Id"],
        "Entrypoint": [*pinning, *WORKER],
        "Cmd": [],
        "WorkingDir": "/",
        # A rootless engine shows the caller as root.
        "User": "0:0" if engine.rootless else f"{os.getuid()}:{os.getgid()}",
        "Env": [f"{name}={value}" for name, value in environment.items()],
        "Labels": {owners.LABEL: owners.owner(), "evenbench.experiment": needs.label},
        "Healthcheck": {"Test": ["NONE"]},  # An image's own would run during measurements.
        "Tty": False,
        # With `StdinOnce` the input ends when the host goes. The worker then ends, and `AutoRemove` does the rest.
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
        "HostConfig": host_config,
    }


def _host_config(engine: Engine, needs: Needs, settings: Launcher, binds: dict[Path, Bind]) -> dict[str, Any]:
    memory = (settings.memory_mb or 0) * 10**6
    return {
        "AutoRemove": True,
        "Init": True,
        "LogConfig": {"Type": "none"},
        # The host's network needs no bridge, and reaches the host's proxies and VPNs.
        "NetworkMode": "host" if needs.has_network else "none",
        "Mounts": [
            {"Type": "bind", "Source": str(bind.source), "Target": str(place), "ReadOnly": not bind.writable}
            for place, bind in binds.items()
        ],
        "GroupAdd": [] if engine.rootless else [str(group) for group in os.getgroups()],
        "UsernsMode": "host" if engine.remaps_users else "",
        # SELinux would have us relabel the user's folders.
        "SecurityOpt": ["no-new-privileges", *(["label=disable"] if engine.selinux else [])],
        "Memory": memory,
        "MemorySwap": memory,  # Memory and swap together, so no swap.
        "ShmSize": settings.shm_mb * 10**6,
        "DeviceRequests": [_gpu_request(engine, needs.gpus)] if needs.gpus else [],
    }


def _gpu_request(engine: Engine, uuids: tuple[str, ...]) -> dict[str, Any]:
    if engine.gpu_by_cdi:
        return {"Driver": "cdi", "DeviceIDs": [f"nvidia.com/gpu={uuid}" for uuid in uuids]}
    return {"Driver": "nvidia", "DeviceIDs": list(uuids), "Capabilities": [["gpu", "compute", "utility"]]}
