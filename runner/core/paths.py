"""Where the package's own files and the caches lie."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def bundled(name: str) -> Path:
    """What ships with the code, such as `specs`: inside an installed package, or beside it in a checkout."""
    inside = PACKAGE / "_bundled" / name
    return inside if inside.exists() else PACKAGE.parent / name


def cache_root() -> Path:
    """The folder of artifacts and encoded data."""
    return _setting("RUNNER_CACHE", _user_cache() / "evenbench")


def sif_folder() -> Path:
    """The folder of images for Apptainer."""
    return _setting("RUNNER_SIF_DIR", cache_root() / "images")


def hub_cache() -> Path:
    """Downloaded repositories, shared with other Hugging Face tools. HF_HOME holds the token, and is never mounted."""
    return _setting("HF_HUB_CACHE", _setting("HF_HOME", _user_cache() / "huggingface") / "hub")


def _user_cache() -> Path:
    return _setting("XDG_CACHE_HOME", Path("~/.cache"))


def _setting(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().resolve()


# Names the file in which a container finds its experiment's key.
SECRET_PATH_VARIABLE = "RUNNER_SECRET_PATH"
