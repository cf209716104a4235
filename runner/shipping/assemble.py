"""In a worker: gathers the artifact and all that runs it in one folder, and proves its script."""

import json
import platform
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from runner.contracts.context import Context, versions
from runner.contracts.requests import Encode
from runner.contracts.shipped import Shipped
from runner.contracts.task import TOKENIZER
from runner.core.errors import UserError
from runner.core.records import Artifact
from runner.models.artifact_files import artifact_files
from runner.models.snapshots import companion_files, read_settings
from runner.shipping.paths import without_paths
from runner.shipping.replay import EXACT, EXAMPLES, ROUNDED, SCRIPT, agrees, difference, replay
from runner.shipping.requests import Assemble, Assembled
from runner.worker.implementations import backend_for, task_for

TRITON = Path("triton", "model")
_MAIN = """

if __name__ == "__main__":
    import json
    import sys

    # An argument is a text or a path, unless it starts as a list or an object of JSON does.
    given = [json.loads(each) if each.startswith(('["', '{"')) else each for each in sys.argv[1:]]
    for raw in given or map(json.loads, filter(str.strip, sys.stdin)):
        print(json.dumps(predict(raw)), flush=True)
"""


@Assemble.handler
def assemble(context: Context, request: Assemble) -> Assembled:
    artifact, folder = context.assignment.artifact, context.scratch / "folder"
    assert artifact, "it comes from the report"
    folder.mkdir()
    backend, signature = backend_for(context), task_for(context).signature()
    _place(folder, _model_files(context, artifact).items())
    if request.triton:
        config = backend.triton_config(artifact, signature)
        _place(folder / TRITON / "1", _artifact_files(context, artifact).items())
        (folder / TRITON / "config.pbtxt").write_text(config)
    if context.assignment.encoded:
        _add_labels_and_tokenizer(context, folder)
    runtime, assembled = backend.shipped(artifact, signature), Assembled(str(folder))
    if not runtime:
        assembled.no_script = f"the backend {context.job.experiment.backend} brings none"
    elif "runtime.py" not in runtime.files:
        _add(folder, runtime)
        assembled.usage = [runtime.usage]
    else:
        before = set(folder.iterdir())
        try:
            assembled.usage, assembled.examples = _add_script(context, runtime, folder, request.examples)
        except UserError as error:
            assembled.no_script = str(error)
            for added in set(folder.iterdir()) - before:
                shutil.rmtree(added) if added.is_dir() else added.unlink()
    return assembled


def _add_script(context: Context, runtime: Shipped, folder: Path, count: int) -> tuple[list[str], int]:
    context = _with_rows_to_record(context)
    task, artifact = task_for(context), context.assignment.artifact
    if not (artifact and context.job.dataset and (script := task.shipped(context.encoded))):
        raise UserError(f"the task {context.model.task} brings none")
    _add_labels_and_tokenizer(context, folder)
    for part in (runtime, script):
        _add(folder, part)
    _write(folder / SCRIPT, script.files[SCRIPT].read_text() + _MAIN)
    _write(folder / "settings.json", json.dumps(runtime.settings | script.settings, indent=2) + "\n")
    _write(folder / "requirements.txt", _pinned(["numpy", *runtime.requirements, *script.requirements]))
    context.progress("proving the script")
    expected = task.shipped_examples(backend_for(context).load(artifact, task.signature()), folder, count)
    if not expected:
        raise UserError(f"it can take none of the first {count} examples; raise --examples")
    inputs, experiment = [given for given, _ in expected], context.job.experiment
    tolerance = EXACT if experiment.dtype == "fp32" else ROUNDED
    for (given, answer), found in zip(expected, outputs := replay(folder, sys.executable, inputs), strict=True):
        if not agrees(found["answer"], answer, tolerance):
            raise UserError(
                f"it does not give the answers that are scored: {difference(given, found['answer'], answer)}"
            )
    records = ({"input": given, "answer": found["answer"]} for given, found in zip(inputs, outputs, strict=True))
    _write(folder / EXAMPLES, "".join(json.dumps(record) + "\n" for record in records))
    return list(filter(None, [script.usage, runtime.usage])), len(inputs)


def _with_rows_to_record(context: Context) -> Context:
    """They run one at a time, as in the script: under dynamic quantization, a row's answer depends on its batch."""
    (sample := context.scratch / "sample").mkdir()
    if not (dataset := task_for(context).dataset_to_ship_from(sample)):
        return context
    job = context.job.model_copy(update={"dataset": dataset.model_copy(update={"batch_size": 1})})
    context = replace(context, assignment=context.assignment.model_copy(update={"job": job}))
    context.assignment.encoded = Encode().answer(context).scored
    return context


def _add_labels_and_tokenizer(context: Context, folder: Path) -> None:
    if labels := task_for(context).label_names(context.encoded):
        _write(folder / "labels.json", json.dumps(labels, indent=2, ensure_ascii=False) + "\n")
    if (tokenizer := context.encoded / TOKENIZER).is_file():  # The very one that was scored; the model may lack it.
        _place(folder, [(TOKENIZER, tokenizer)])


def _artifact_files(context: Context, artifact: Artifact) -> dict[Path, Path]:
    path = Path(artifact.path)
    root, files = path if path.is_dir() else path.parent, artifact_files(artifact, Path(context.model.folder))
    named = {file.relative_to(root): file for file in files if file.is_file()}
    if outside := [name for name in named if ".." in name.parts]:
        raise UserError(f"the model keeps weights outside its folder, in {outside[0]}; save them beside it")
    return named


def _model_files(context: Context, artifact: Artifact) -> dict[Path, Path]:
    model = context.model
    beside = companion_files(Path(model.folder), code=model.trust_remote_code) if model.folder else {}
    return beside | _artifact_files(context, artifact)


def _add(folder: Path, part: Shipped) -> None:
    _place(folder, part.files.items())
    for name, text in part.texts.items():
        _write(folder / name, text)


def _place(folder: Path, files: Iterable[tuple[Path | str, Path]]) -> None:
    for name, source in files:
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        settings = read_settings(source) if target.name.endswith("config.json") else {}
        # transformers notes where it loaded a model from.
        cleaned = {
            key: without_paths(each) if key.endswith(("_path", "_file")) else each for key, each in settings.items()
        }
        if cleaned != settings:
            _write(target, json.dumps(cleaned, indent=2) + "\n")
            continue
        shutil.copyfile(source, target)


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def _pinned(requirements: Iterable[str]) -> str:
    """Without a build's own label, such as `+cpu`, which no index has."""
    lines: list[str] = [f"# The versions that were measured, on Python {platform.python_version()}."]
    for requirement in sorted(set(requirements)):
        name = requirement.partition("[")[0]
        lines += [f"{requirement}=={version.partition('+')[0]}" for version in versions(name).values()]
    return "\n".join(lines) + "\n"
