"""The host's settings that a build or an online worker needs to reach the outside."""

import os

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
# These name the host's folders, or hold a secret.
_HOST_ONLY = ("HOME", "CACHE", "PATH", "TOKEN", "SECRET", "KEY")


def proxies() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}


def hub_settings() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("HF_") and ("_DISABLE_" in name or not set(name.split("_")) & set(_HOST_ONLY))
    }
