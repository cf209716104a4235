"""What a worker is given in any kind of container: its command, its mounts and its variables."""

import getpass
import os
from pathlib import Path

from runner.core.paths import PACKAGE, hub_cache
from runner.launchers.base import Needs
from runner.launchers.containers.mounts import Bind, plan_mounts
from runner.launchers.containers.recipes import CA_VARIABLES, SOURCE, ca_bundle
from runner.spec.launcher import Launcher

WORKER = ("python3", "-P", "-m", "runner.worker")

_CA_BUNDLE = Path("/evenbench/ca-bundle.pem")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
# Variables with these words name the host's folders, or hold a secret.
_HOST_ONLY = ("HOME", "CACHE", "PATH", "TOKEN", "SECRET", "KEY")


def binds_of(needs: Needs, settings: Launcher) -> dict[Path, Bind]:
    """The mounts, by their places in the container."""
    hub = hub_cache()
    # People move large repositories to another disk, and leave links.
    moved = [repository for repository in hub.glob("*--*") if repository.is_symlink()]
    binds = plan_mounts([*needs.readable, *moved], [*needs.writable, hub])
    if needs.image:
        binds[Path(SOURCE, PACKAGE.name)] = Bind(PACKAGE)
    if needs.has_network and (bundle := ca_bundle(settings)):
        binds[_CA_BUNDLE] = Bind(bundle)
    return binds


def environment_of(needs: Needs, settings: Launcher) -> dict[str, str]:
    """The variables. The Hub token is not among them, as each launcher has its own way to hide it."""
    variables = {
        "USER": _user_name(),  # torch asks for one, and the image's /etc/passwd does not know the caller.
        "HF_HUB_CACHE": str(hub_cache()),
        "CUDA_VISIBLE_DEVICES": ",".join(needs.gpus),
    }
    hub = _hub_settings() if needs.online else {"HF_HUB_OFFLINE": "1"}
    if not needs.has_network:
        return variables | hub
    certificates = dict.fromkeys(CA_VARIABLES, str(_CA_BUNDLE)) if ca_bundle(settings) else {}
    return hub | proxies() | certificates | variables


def hub_token(needs: Needs) -> str | None:
    """The user's token, for a worker that is online."""
    if not needs.online:
        return None
    from huggingface_hub import get_token

    return get_token()


def proxies() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}


def _hub_settings() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("HF_") and ("_DISABLE_" in name or not set(name.split("_")) & set(_HOST_ONLY))
    }


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user{os.getuid()}"
