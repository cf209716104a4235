import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from runner.backends.onnxruntime.options import TENSORRT
from runner.core.errors import UserError
from runner.core.paths import PACKAGE
from runner.launchers.containers.recipes import CUDA_VERSION, VARIANTS, addons, backends, builds_of, services, supplies
from runner.spec.features import BACKENDS
from runner.spec.launcher import Launcher
from scripts.renew_locks import HOST_ONLY

PROJECT = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("RUNNER_BASE_IMAGE", "RUNNER_WHEELS", "RUNNER_CA_BUNDLE", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)


def locks(backend, variant):
    files = (file for build in builds_of(backend, variant, Launcher())[:-1] for file in build.files.items())
    return "".join(content.decode() for name, content in files if name.endswith(".txt"))


def pins(text):
    return dict(re.findall(r"^(\S+)==(\S+)", text, re.MULTILINE))


def requirements(extra):
    for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
        if requirement.name == PROJECT["name"]:
            yield from (each for inner in requirement.extras for each in requirements(inner))
        else:
            yield requirement


def test_every_backend_has_an_image():
    assert {*backends(), *services()} == set(BACKENDS.built_in) - {"server", "endpoint"}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("backend", [*backends(), *addons()])
def test_the_locks_hold_the_projects_needs_at_the_tested_versions(backend, variant):
    locked = pins(locks(backend, variant))
    gpu = variant == "cuda" and f"{backend}-gpu" in PROJECT["optional-dependencies"]
    needs = [*map(Requirement, PROJECT["dependencies"]), *requirements(f"{backend}-gpu" if gpu else backend)]
    needs = [need for need in needs if need.name not in HOST_ONLY]
    unmet = [str(need) for need in needs if locked.get(canonicalize_name(need.name), "") not in need.specifier]
    assert unmet == [], "run `make locks ARGS=--keep`"
    assert locked.items() <= pins((PACKAGE.parent / "requirements/constraints.txt").read_text()).items()


@pytest.mark.parametrize("backend", [*backends(), *addons()])
def test_every_wheel_has_a_hash_but_the_cpu_build_of_torch(backend):
    for variant in VARIANTS:
        bare = ["torch"] if builds_of(backend, variant, Launcher())[0].variant == "cpu" else []
        assert re.findall(r"^(\S+)==.*[^\\\n]$", locks(backend, variant), re.MULTILINE) == bare
        assert "://" not in locks(backend, variant)


def test_the_cuda_base_is_pinned_and_has_the_cuda_of_the_wheels():
    version = "{}.{}.".format(*CUDA_VERSION)
    base = builds_of("pytorch", "cuda", Launcher())[0].base
    assert re.fullmatch(rf"nvidia/cuda:{version}\d+-base-\S+@sha256:[0-9a-f]{{64}}", base)
    assert pins(locks("onnxruntime", "cuda"))["nvidia-cuda-runtime"].startswith(version)


@pytest.mark.parametrize("variant", VARIANTS)
def test_tensorrt_lies_on_onnx_runtimes_cuda_image_and_in_no_other(variant):
    *below, own, _ = builds_of("tensorrt", variant, Launcher())
    assert below == builds_of("onnxruntime", "cuda", Launcher())[:-1]
    assert own.tag.startswith("evenbench-tensorrt-libraries:cuda-")
    assert not any("tensorrt" in locks(backend, variant) for backend in backends())


def test_tensorrts_lock_has_the_version_that_onnx_runtime_links():
    version = pins(locks("tensorrt", "cuda"))[f"tensorrt-cu{CUDA_VERSION[0]}-libs"]
    assert TENSORRT.library.endswith(f".so.{version.partition('.')[0]}")


def test_backends_share_their_first_build_and_another_base_changes_every_tag():
    ours, other = (builds_of("onnxruntime", "cpu", Launcher(base_image=base)) for base in (None, "mine"))
    assert ours[0] == builds_of("pytorch", "cpu", Launcher())[0]
    assert not {build.tag for build in ours} & {build.tag for build in other}


@pytest.mark.parametrize("variable", ["RUNNER_WHEELS", "PIP_FIND_LINKS"])
def test_a_build_gets_only_the_wheels_of_its_locks(variable, tmp_path, monkeypatch):
    locked = pins(locks("pytorch", "cuda"))
    cpu, default = (f"torch-{locked['torch']}{local}-cp312-cp312-linux_x86_64.whl" for local in ("+cpu", ""))
    hub = f"Huggingface_Hub-{locked['huggingface-hub']}-py3-none-any.whl"
    for name in (cpu, default, hub, "torch-1.0-py3-none-any.whl", "other-1.0-py3-none-any.whl", "odd.whl"):
        (tmp_path / name).touch()
    monkeypatch.setenv(variable, str(tmp_path))
    for variant, expected in (("cuda", {default, hub}), ("cpu", {cpu, default, hub})):
        given = supplies(builds_of("pytorch", variant, Launcher())[0], Launcher())
        assert given.keys() - {"ca-bundle.pem"} == {f"wheels/{name}" for name in expected}


@pytest.mark.parametrize("variable", ["RUNNER_WHEELS", "RUNNER_CA_BUNDLE"])
def test_a_setting_that_names_nothing_is_refused(variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "absent"))
    with pytest.raises(UserError, match=f"absent is not a .*{variable}"):
        supplies(builds_of("pytorch", "cpu", Launcher())[0], Launcher())
