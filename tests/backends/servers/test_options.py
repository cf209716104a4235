"""What a spec may say of an engine, and which model and file that comes to."""

import pytest

from runner.backends.servers.flags import flags
from runner.core.errors import UserError
from runner.engine.placement import Placed
from runner.engine.trial import needs_of
from runner.launchers.containers.recipes import builds_of, recipe_for, recipe_named
from runner.machine.gpus import Gpu
from runner.models.snapshots import needs_weights
from runner.spec.launcher import Launcher
from runner.spec.load import specs_from_tables
from runner.tuning.recipes import Device, choose_recipes

LLAMA, SERVER = {"backend": "llama.cpp"}, {"backend": "server", "command": ["serve", "{port}"]}
ENDPOINT = {"backend": "endpoint", "url": "http://localhost:8000"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mine.gguf", "serve.py", "serve/x"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()


def job_of(experiment, **keys):
    tables = {"model": "org/chat", "experiment": [experiment]} | keys
    [spec] = specs_from_tables({key: value for key, value in tables.items() if value}, "spec")
    return spec.job(spec.experiment[0])


@pytest.mark.parametrize(
    ("experiment", "keys", "message"),
    [
        (LLAMA | {"file": "model.bin"}, {}, "must be a GGUF file"),
        (LLAMA | {"file": "./absent.gguf"}, {}, "there is no file"),
        (LLAMA | {"file": "a.gguf", "model": "mine.gguf"}, {}, "both name a GGUF file"),
        (LLAMA | {"file": "a.gguf", "dtype": "fp16"}, {}, "is for converting"),
        (LLAMA | {"options": {"n_gpu_layers": 3}}, {}, "use `gpu_layers`"),
        (LLAMA | {"options": {"-t": 3}}, {}, "use `threads`"),
        (LLAMA | {"options": {"no-cache-prompt": True}}, {}, "use `prompt_cache`"),
        (LLAMA | {"gpu_layers": 3}, {"device": "cpu"}, "needs a GPU"),
        (LLAMA, {"no_weights": True}, "needs real weights"),
        (LLAMA, {"task": "text-classification"}, "only generates text"),
        (LLAMA, {"timing": {"generate": False}}, "no single forward pass"),
        (LLAMA, {"model": "mine.gguf"}, "as the `file` of"),
        (LLAMA, {"scenario": "training"}, 'runs only on backend = "pytorch"'),
        ({"backend": "vllm", "options": {"api_key": "x"}}, {}, "would put a secret into reports"),
        ({"backend": "vllm", "env": {"HF_TOKEN": "x"}}, {}, "would put a secret into reports"),
        (SERVER | {"command": ["serve", "{port}", "--api-key=x"]}, {}, "`--api-key` would put a secret"),
        (SERVER | {"command": "serve --port {port}"}, {}, "no shell reads it"),
        (SERVER | {"command": ["serve", "8000"]}, {}, "put {port} in it"),
        (SERVER | {"threads": 2}, {}, "put {threads} in"),
        (SERVER | {"dtype": "fp16"}, {}, "does not reach this server"),
        (SERVER | {"file": "mine.gguf"}, {}, "put {model} in"),
        (ENDPOINT | {"threads": 2}, {}, "does not reach this server"),
        (ENDPOINT | {"url": "localhost:8000"}, {}, "must be the address of an API"),
    ],
)
def test_what_would_have_no_effect_is_refused(experiment, keys, message):
    with pytest.raises(UserError, match=message):
        job_of(experiment, **keys)


@pytest.mark.parametrize(
    "keys", [{"url": "http://me:sesame@host/v1"}, {"url": "http://host/v1?key=sesame"}, {"api_key_env": "sk-sesame"}]
)
def test_a_key_in_the_spec_is_refused_and_not_repeated(keys):
    with pytest.raises(UserError) as refused:
        job_of(ENDPOINT | keys)
    assert "sesame" not in str(refused.value)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/v1/completions"])
def test_a_url_may_be_written_as_people_copy_it(path):
    assert job_of(ENDPOINT | {"url": f"https://host:1{path}"}).experiment.url == "https://host:1/v1"


def test_the_specs_model_gives_the_tokenizer_of_a_file_from_another_repository():
    job = job_of(LLAMA | {"model": "org/chat-GGUF", "file": "q8.gguf", "revision": "v2"}, revision="v1")
    assert (job.model, job.revision, job.measured_model) == ("org/chat", "v1", "org/chat-GGUF/q8.gguf")
    assert not needs_weights(job)
    assert needs_weights(job_of(LLAMA))


@pytest.mark.parametrize("key", ["file", "model"])
def test_a_file_beside_the_spec_needs_no_model(key, tmp_path):
    job = job_of(LLAMA | {key: "mine.gguf"}, model=None)
    assert (job.model, job.local_weights) == (str(tmp_path), tmp_path / "mine.gguf")


def test_only_the_words_that_name_files_beside_the_spec_become_paths(tmp_path):
    job = job_of(SERVER | {"command": ["python3", "serve.py", "serve", "/usr/bin/env", "{port}", 3]})
    assert job.experiment.command == ("python3", str(tmp_path / "serve.py"), "serve", "/usr/bin/env", "{port}", "3")
    assert job.local_paths() == [str(tmp_path / "serve.py")]


def test_options_become_flags():
    options = {"max_num_seqs": 8, "eager": True, "warmup": False, "-fa": "on", "sizes": [1, 2], "config": {"a": True}}
    expected = ["--max-num-seqs", "8", "--eager", "--no-warmup", "-fa", "on", "--sizes", "1", "2"]
    assert list(flags(options)) == [*expected, "--config", '{"a": true}']


def test_an_engines_image_stands_on_its_makers_or_on_the_one_that_is_named(tmp_path, monkeypatch):
    def base(experiment, gpus=()):
        needs = needs_of(Placed(job_of(experiment), gpus), cache=tmp_path)
        return builds_of(*recipe_for(needs, Launcher()))[0].base, needs.has_network

    monkeypatch.setenv("RUNNER_BASE_IMAGE", "plain:1")
    gpu = Gpu.__new__(Gpu)
    object.__setattr__(gpu, "uuid", "GPU-1")
    assert base(LLAMA) == ("ghcr.io/ggml-org/llama.cpp:full-b9265", False)
    assert base({"backend": "vllm"}, (gpu,)) == ("vllm/vllm-openai:v0.32.0", False)
    assert base(SERVER | {"image": "team/engine:2"}) == ("team/engine:2", False)
    assert base(ENDPOINT) == ("plain:1", True)
    assert builds_of(*recipe_named("vllm", "cuda", Launcher()))[0].base == "vllm/vllm-openai:v0.32.0"


@pytest.mark.parametrize(("file", "count"), [("chat-f16.gguf", 4), ("chat-Q8_0.gguf", 0), ("chat.IQ3_M.gguf", 0)])
def test_tune_quantizes_a_file_that_is_not_quantized_yet(file, count):
    baseline = job_of(LLAMA | {"model": "org/chat-GGUF", "file": file}).experiment
    recipes, _ = choose_recipes([baseline], Device("cpu", has_bf16=False))
    own = [recipe.experiment() for recipe in recipes if recipe.backend == "llama.cpp"]
    assert [(each.file, each.quantization[0]) for each in own] == [(file, "Q")] * count
    assert all("model" not in recipe.table for recipe in recipes if recipe.backend != "llama.cpp")


def test_a_file_that_an_option_names_is_mounted(tmp_path):
    job = job_of(LLAMA | {"options": {"lora": "mine.gguf", "flash_attn": "on"}})
    assert job.experiment.options == {"lora": str(tmp_path / "mine.gguf"), "flash_attn": "on"}
    assert job.local_paths() == [str(tmp_path / "mine.gguf")]


@pytest.mark.parametrize(
    ("url", "secret"), [("https://a", "OPENAI_API_KEY"), ("http://[::1]:1", "OPENAI_API_KEY"), ("http://a", None)]
)
def test_the_usual_key_crosses_no_network_in_the_clear(url, secret):
    assert job_of(ENDPOINT | {"url": url}).experiment.service().secret == secret
