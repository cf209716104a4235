"""One experiment, written in Python."""

from pydantic import Field

from runner.backends.pytorch.options import PyTorch
from runner.spec.features import AnyExperiment
from runner.spec.model import Spec, Subject
from runner.spec.operators import Operators
from runner.spec.timing import Timing


class Inference(Timing):
    """Times a forward pass or, for a text-generation model, generation."""


class Training(Timing):
    """Times training steps."""


class Config(Subject):
    """One experiment, for `launch`. A wrong value raises pydantic's ValidationError, which is a ValueError."""

    name: str = Field("launch", min_length=1, description="Stands for the spec's name in the report.")
    backend: AnyExperiment = Field(default_factory=PyTorch, description="`PyTorch(...)`, `OnnxRuntime(...)` and so on.")
    scenario: Inference | Training | Operators = Field(default_factory=Inference, description="What is timed.")

    def to_spec(self) -> Spec:
        """The same experiment as a spec."""
        shared = {key: getattr(self, key) for key in Subject.model_fields}
        if isinstance(self.scenario, Operators):
            shared |= {"scenario": "operators", "operators": self.scenario}
        else:
            kind = "training" if isinstance(self.scenario, Training) else "inference"
            shared |= {"scenario": kind, "timing": self.scenario}
        return Spec.model_validate(shared | {"name": self.name, "experiment": [self.backend]}, context="resolved")
