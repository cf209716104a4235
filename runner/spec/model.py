"""A whole spec, and the job that it gives each experiment."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from runner.spec.dataset import Dataset
from runner.spec.experiment import Experiment
from runner.spec.features import SCENARIOS, TASKS, AnyExperiment, ScenarioName, TaskName
from runner.spec.fields import Amount, Device, LocalPath, Location, ModelLocation, Table, Text, Whole, is_local
from runner.spec.gate import Gate
from runner.spec.inputs import Input
from runner.spec.launcher import Launcher
from runner.spec.media import media_folder
from runner.spec.operators import Operators
from runner.spec.scenario import ScenarioTraits
from runner.spec.serving import Serving
from runner.spec.sources import CUSTOM_TASK, Source, base_of, config_folder, is_graph, readable_for, source_of
from runner.spec.timing import Shape, Timing


class Subject(Table):
    """What is measured, and where."""

    model: ModelLocation | None = Field(
        None,
        description="A Hub id, a folder, `file.py:function`, or a `.pt2` or `.onnx` file. Operators need none.",
    )
    inputs: dict[str, Input] = Field({}, max_length=64, description="For the task `custom`: its tensors, by name.")
    weights: LocalPath | None = Field(None, description="For `file.py:function`: a state dict to load into the module.")
    base_model: Location | None = Field(None, description="For a PEFT adapter: another base than the one it names.")
    revision: Text | None = Field(None, description="A branch, tag or commit of a Hub model.")
    task: TaskName | None = Field(None, description="Inferred from the model if left out.")
    device: Device = Field("auto", description="`auto`, `cpu`, `cuda` or `cuda:N`.")
    no_weights: bool = Field(False, description="Use random weights, and download only the model's config.")
    trust_remote_code: bool = Field(False, description="Allow the model's own Python code to run.")
    seed: Whole = Field(0, description="Seeds inputs, samples, random weights and the order of turns.")
    dataset: Dataset | None = Field(None, description="The data to score on.")
    launcher: Launcher = Field(default_factory=Launcher, description="Where workers run.")


class Common(Subject):
    """The keys that all experiments of a spec share."""

    scenario: ScenarioName = Field("inference", description="What one timed step is.")
    timing: Timing = Field(default_factory=Timing, description="The shapes to time.")
    operators: Operators | None = Field(None, description="The operator calls to benchmark.")
    serving: Serving | None = Field(None, description="The load to serve.")
    price_per_hour: Amount | None = Field(
        None, gt=0, description="Under load: what the hardware costs, in any currency."
    )
    gate: Gate | None = Field(None, description="What candidates must meet.")

    @model_validator(mode="after")
    def _scenarios_default_seconds(self) -> Self:
        if (seconds := self.traits.default_seconds) and "seconds" not in self.timing.model_fields_set:
            object.__setattr__(self, "timing", self.timing.model_copy(update={"seconds": seconds}))
        return self

    @property
    def traits(self) -> type[ScenarioTraits]:
        """The traits of its scenario."""
        return SCENARIOS[self.scenario]

    def generates(self, task: str | None) -> bool:
        """Whether the scenario and the task both generate. `timing.generate` may still turn that off."""
        return self.traits.generates and task is not None and TASKS[task].generates

    def shapes(self, task: str | None, *, is_fixed: bool = False) -> list[Shape]:
        """The shapes to time. `task` is the model's, or None while that is not known. `is_fixed` drops the lengths."""
        generates = bool(self.timing.new_tokens) or self.generates(task)
        return self.timing.shapes(generates=generates, task=task, is_fixed=is_fixed)


class Job(Common):
    """One experiment, with its overrides of `model`, `revision`, `device` and `gate` applied."""

    experiment: AnyExperiment
    onnx_file: str | None = None  # The user's own graph. `model` then gives the tokenizer and the labels.

    @property
    def ranks(self) -> int:
        """How many processes hold the model."""
        return self.experiment.gpus if self.traits.implementation_with_ranks else 1

    @property
    def source(self) -> Source:
        return source_of(self.model)

    @property
    def has_own_graph(self) -> bool:
        """Whether it runs a ready ONNX file, from this machine or from the Hub."""
        return bool(self.onnx_file) or is_graph(self.experiment.weights_file())

    @property
    def ignores_config(self) -> bool:
        """Whether its model is known only by its tensors."""
        return self.task == CUSTOM_TASK and (self.source != "transformers" or self.has_own_graph)

    @property
    def local_base(self) -> str | None:
        """The folder of an adapter's base model, unless that lies on the Hub."""
        base = self.base_model or (base_of(Path(self.model)) if self.model and is_local(self.model) else None)
        return base if base and is_local(base) else None

    @property
    def remote(self) -> str | None:
        """The host of its model, if that is not ours to run."""
        return service.remote if (service := self.experiment.service()) else None

    @property
    def local_weights(self) -> Path | None:
        """The experiment's own file of weights, unless that lies on the Hub."""
        file, source = self.experiment.weights_file(), self.experiment.model or self.model or ""
        return Path(source, file) if file and (is_local(file) or is_local(source)) else None

    @property
    def measured_model(self) -> str | None:
        """What reports give as their `model`."""
        if file := self.experiment.weights_file():
            return str(self.local_weights or f"{self.experiment.model or self.model}/{file}")
        return self.onnx_file or self.model

    @property
    def needs_gpu(self) -> bool:
        """Whether it cannot do without one. Ranks run on the CPU only where the spec says `cpu`."""
        if self.remote:
            return False
        if self.device == "auto":
            return self.experiment.gpus > 1 and self.experiment.only_on != "cpu"
        return self.device != "cpu"

    def local_paths(self) -> list[str]:
        """What a container must be able to read. A trace is not among them, as the host reads it."""
        data = [self.dataset.path, *self.dataset.metrics] if self.dataset else []
        data += [shots.path] if self.dataset and (shots := self.dataset.shot_rows()) else []
        data += [self.dataset.score.function] if self.dataset and self.dataset.score else []
        paths = [*filter(is_local, data), *self.experiment.local_paths(), *filter(is_local, [self.model or ""])]
        paths = [*map(readable_for, paths), *filter(None, [self.weights, self.local_base])]
        paths += [str(folder) for path in paths if (folder := media_folder(Path(path)))]
        paths += self.traits.local_paths(self)
        if file := self.onnx_file or self.local_weights:
            paths.append(str(Path(file).parent))  # More of its weights may lie beside it.
        return list(dict.fromkeys(paths))


class Spec(Common):
    """One comparison: a baseline and its candidates."""

    name: Text = Field("spec", max_length=200, description="Its name in results. Default: the file's.")
    experiment: tuple[AnyExperiment, ...] = Field(min_length=1, description="The first is the baseline.")

    def job(self, experiment: Experiment) -> Job:
        shared = {key: getattr(self, key) for key in Common.model_fields}
        named = experiment.model or (None if experiment.weights_file() else self.model)
        onnx_file = named if is_graph(named) else None
        if onnx_file and self.task != CUSTOM_TASK and (folder := config_folder(onnx_file)):
            shared |= {"model": folder, "revision": None}
        elif onnx_file:
            shared["model"] = self.model or onnx_file
        elif experiment.model and not self._describes_file_of(experiment):
            shared |= {"model": experiment.model, "revision": None}
            # Those of the spec's own model.
            shared |= {"weights": None, "base_model": None} if self.model and experiment.model != self.model else {}
        elif not self.model and is_local(file := experiment.weights_file() or ""):
            shared["model"] = str(Path(file).parent)
        if not self._describes_file_of(experiment):
            shared["revision"] = experiment.revision or shared["revision"]
        shared["task"] = self.task or (None if source_of(shared["model"]) == "transformers" else CUSTOM_TASK)
        shared["device"] = experiment.device or self.device
        shared["price_per_hour"] = experiment.price_per_hour or self.price_per_hour
        if experiment.gate:
            shared["gate"] = (self.gate or Gate()).model_copy(update=experiment.gate.model_dump(exclude_none=True))
        return Job.model_construct(experiment=experiment, onnx_file=onnx_file, **shared)

    def _describes_file_of(self, experiment: Experiment) -> bool:
        """Whether the experiment's own `model` only holds its file of weights, and the spec's gives the tokenizer."""
        file, own = experiment.weights_file(), experiment.model
        if not (file and own and self.model) or is_local(file):
            return False
        return not (is_local(own) and Path(own, "tokenizer_config.json").is_file())
