"""Fills the virtual environment for `make setup`, with the right build of torch and only one ONNX Runtime.

Usage: prepare_venv.py onnxruntime|onnxruntime-gpu cpu|cuda [--check]

Run it with the environment's Python. `--check` changes nothing, and fails unless both are installed as they should be.

uv installs, as it fetches and unpacks in parallel. It does not read pip's settings, so they are passed on to it. pip
takes over if one of them cannot be, or if uv fails.
"""

import ast
import os
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from importlib import metadata, util
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONSTRAINTS = "requirements/constraints.txt"  # From ROOT, whose own path may hold spaces, at which uv would split it.
SITE = Path(sysconfig.get_path("purelib"))
# uv unpacks into its cache, and links from there. Here, that takes no second copy and none of the home folder's quota.
UV_CACHE = Path(sys.prefix, "uv-cache")
EXTRAS = "evaluate,retrieval,translation,summarization,speech,detection,dev"
RUNTIMES = ("onnxruntime", "onnxruntime-gpu")
PINS = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / CONSTRAINTS).read_text(), re.MULTILINE))
TORCH = PINS["torch"]
NO_CPU_BUILD = f"""error: neither pip's index nor PyTorch's gave the CPU build of torch {TORCH}.
The default build would download several GB of CUDA libraries that this machine cannot use.
Put the torch-{TORCH}+cpu wheel in a folder and run `PIP_FIND_LINKS=FOLDER make setup`,
or run `make setup TORCH=cuda` to take the default build."""

# pip's settings, each with the variables that tell uv the same. A command line would show passwords to other users.
UV_VARIABLES = {
    "index-url": ["UV_INDEX_URL"],
    "extra-index-url": ["UV_EXTRA_INDEX_URL"],
    "find-links": ["UV_FIND_LINKS"],
    "constraint": ["UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"],
    "trusted-host": ["UV_INSECURE_HOST"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"],
    "timeout": ["UV_HTTP_TIMEOUT"],
    "retries": ["UV_HTTP_RETRIES"],
}
# These change neither what is installed nor where it comes from.
HARMLESS = {"cache-dir", "no-cache-dir", "disable-pip-version-check", "no-color", "no-input", "progress-bar", "quiet"}
HARMLESS |= {"verbose", "root-user-action", "no-warn-script-location", "require-virtualenv", "break-system-packages"}
HARMLESS |= {"config-file", "no-python-version-warning"}


def version_of(name: str) -> str:
    return next((found.version for found in metadata.distributions(name=name)), "")


def runtime_is_sound(runtime: str) -> bool:
    """The two write the same folder: the last one installed wins, and removing either takes the other's files."""
    if [name for name in RUNTIMES if version_of(name)] != [runtime]:
        return False
    return Path(metadata.distribution(runtime).locate_file("onnxruntime/__init__.py")).is_file()


def torch_is_sound(build: str) -> bool:
    """A CUDA build that is here already also serves a CPU."""
    version, _, label = version_of("torch").partition("+")
    return version == TORCH and (build, label) != ("cuda", "cpu")


def run(*arguments: str, quiet: bool = False, env: dict[str, str] | None = None) -> bool:
    output = subprocess.DEVNULL if quiet else sys.stderr
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, stdout=output, stderr=output, env=env, cwd=ROOT).returncode == 0


def pip_settings() -> dict[str, str]:
    """What `pip install` is told by its files and the environment. A ValueError means that this is not certain."""
    listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True)
    if listed.returncode:
        raise ValueError("pip does not list its settings")
    filed: dict[str, str] = {}
    for line in listed.stdout.splitlines():
        found = re.fullmatch(r"""(\S+?)=(['"].*['"])""", line)
        if not found or filed.setdefault(found[1], value := ast.literal_eval(found[2])) != value:
            raise ValueError("pip's settings are ambiguous")
    pairs = [pair for section in ("global.", "install.") for pair in filed.items() if pair[0].startswith(section)]
    pairs = [(key.partition(".")[2], value) for key, value in pairs]
    pairs += [(key[4:].lower().replace("_", "-"), value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.replace("default-timeout", "timeout"): value for key, value in pairs if value}


def uv_settings(settings: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The options and the environment in which uv does as pip would. A ValueError names what it cannot be told."""
    if unknown := settings.keys() - UV_VARIABLES.keys() - HARMLESS - {"cert", "no-index"}:
        raise ValueError(f"pip is set to use {', '.join(sorted(unknown))}")
    # Like pip, it is to take the best version that any of the indexes has.
    options = ["--no-config", "--index-strategy=unsafe-best-match"]
    bundle = settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    options.append(f"--cert={os.path.expanduser(bundle)}" if bundle else "--system-certs")  # noqa: PTH111
    if settings.get("no-index", "no").lower() not in ("n", "no", "f", "false", "off", "0"):
        options.append("--no-index")
    env = {key: value for key, value in os.environ.items() if not key.startswith("UV_")}
    env["UV_CACHE_DIR"] = os.environ.get("UV_CACHE_DIR") or str(UV_CACHE)
    for key in settings.keys() & UV_VARIABLES.keys():
        words = [os.path.expanduser(word) for word in settings[key].split()]  # noqa: PTH111 - some are URLs
        env |= dict.fromkeys(UV_VARIABLES[key], ("," if key == "find-links" else " ").join(words))
    env["UV_CONSTRAINT"] = f"{CONSTRAINTS} {env.get('UV_CONSTRAINT', '')}".strip()
    return options, env


def pip_install(*arguments: str, quiet: bool = False) -> bool:
    return run("pip", "install", "--quiet", "--no-compile", f"--constraint={CONSTRAINTS}", *arguments, quiet=quiet)


def uv_install(*arguments: str, quiet: bool = False, env: dict[str, str] | None = None) -> bool:
    if run("uv", "pip", "install", "--quiet", f"--python={sys.executable}", *arguments, quiet=quiet, env=env):
        return True
    forget_unfinished()
    return False


def get_uv() -> bool:
    return version_of("uv") == PINS["uv"] or pip_install("--no-deps", "uv")


def forget_unfinished() -> None:
    """Both installers write INSTALLER after a package's files, but take a package that lacks it for installed."""
    for folder in SITE.glob("*.dist-info"):
        if not (folder / "INSTALLER").exists():
            shutil.rmtree(folder)


class Installer:
    """uv where it can do as pip would, and otherwise pip."""

    def __init__(self) -> None:
        try:
            self.options, self.env = uv_settings(pip_settings())
            self.with_uv = get_uv()
        except ValueError as reason:
            print(f"note: installing with pip, which is slower than uv, as {reason}", file=sys.stderr)
            self.with_uv = False

    def install(self, *arguments: str) -> bool:
        if self.with_uv:
            if uv_install(*self.options, *arguments, env=self.env):
                return True
            print("note: uv failed, so pip takes over", file=sys.stderr)
        return pip_install(*arguments)

    def install_cpu_torch(self) -> bool:
        """From where pip is set to look, or else from PyTorch's index, whose address uv knows."""
        wanted = ("--no-deps", f"torch=={TORCH}+cpu")
        from_pytorch = ("--torch-backend=cpu", *wanted)
        return (
            (self.with_uv and uv_install(*self.options, *wanted, quiet=True, env=self.env))
            or pip_install("--retries=1", *wanted, quiet=True)
            or (self.with_uv and uv_install(*self.options, *from_pytorch, quiet=True, env=self.env))
            # pip's proxy or certificates may be only for its own index.
            or (get_uv() and uv_install("--system-certs", *from_pytorch))
        )


def compile_file(file: str) -> None:
    # Some libraries ship files for other Pythons, which do not compile.
    with warnings.catch_warnings(action="ignore"), suppress(py_compile.PyCompileError, OSError):
        py_compile.compile(file, doraise=True)


def compile_libraries() -> None:
    """On all cores, with our own package, and without the libraries' own tests.

    Left to the first import, compiling would count as a model's cold start, and as every one where bytecode is not
    written.
    """
    files = []
    for folder, inner, names in chain(os.walk(SITE), os.walk(ROOT / "runner")):
        inner[:] = [name for name in inner if name not in ("tests", "__pycache__")]
        files += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    workers = min(os.cpu_count() or 1, 16)  # A login node has many cores, but allows a user few processes.
    # The libraries also work without bytecode.
    with suppress(OSError, NotImplementedError, BrokenExecutor), ProcessPoolExecutor(workers) as pool:
        list(pool.map(compile_file, filter(lacks_bytecode, files), chunksize=16))


def lacks_bytecode(file: str) -> bool:
    """The source's ctime is when it was installed. Its mtime may be the wheel's."""
    try:
        return Path(util.cache_from_source(file)).stat().st_mtime < Path(file).stat().st_ctime
    except OSError:
        return True


def install_all(runtime: str, build: str) -> None:
    present = list(filter(version_of, RUNTIMES))
    if present and not runtime_is_sound(runtime) and not run("pip", "uninstall", "--quiet", "--yes", *present):
        sys.exit(1)
    installer = Installer()
    # OpenVINO's libraries go by name: its extra brings the CPU's onnxruntime, which would overwrite the GPU's.
    wanted = ["--editable", f".[{runtime},{EXTRAS}]", "openvino", "nncf"]
    if sys.platform == "linux":  # Only there is the default build for CUDA.
        if not torch_is_sound(build):
            if build == "cpu" and not installer.install_cpu_torch():
                sys.exit(NO_CPU_BUILD)
            # The CPU build is preferred wherever it is offered.
            if build == "cuda" and not installer.install("--no-deps", f"torch!={TORCH}+cpu"):
                sys.exit(1)
        wanted.append(f"torch=={version_of('torch')}")
    if not installer.install(*wanted):
        sys.exit(1)
    # uv takes a version from the first index that has it, and a mirror may hold only the wheel without libsndfile. That
    # one breaks the import of transformers too. pip looks at all indexes.
    if version_of("soundfile") and not run("soundfile", quiet=True):
        pip_install("--force-reinstall", "--no-deps", "soundfile")


def main() -> None:
    runtime, build, *flags = sys.argv[1:]
    if runtime not in RUNTIMES or build not in ("cpu", "cuda"):
        sys.exit(f"error: ORT must be {' or '.join(RUNTIMES)}, and TORCH must be cpu or cuda")
    if flags == ["--check"]:
        sys.exit(not (runtime_is_sound(runtime) and torch_is_sound(build)))
    if sys.prefix == sys.base_prefix:
        sys.exit("error: run this with the Python of a virtual environment")
    forget_unfinished()
    install_all(runtime, build)
    shutil.rmtree(UV_CACHE, ignore_errors=True)
    compile_libraries()


if __name__ == "__main__":
    main()
