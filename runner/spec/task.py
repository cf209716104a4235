"""The light half of a task: what the host must know of it. `runner.contracts.task` has the heavy half."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

Config = Mapping[str, Any]  # A model's config.json.


class TaskTraits:
    """A task is a subclass that sets these. The host imports it, so its module imports no ML library."""

    implementation: ClassVar[str] = ""  # `module:Class` of its Task, which only a worker imports.
    scorings: ClassVar[Mapping[str, str]] = {}  # The `implementation` for each `dataset.scoring` that it takes.
    generates: ClassVar[bool] = False  # Whether inference times a generation, and not one forward pass.
    reads_text: ClassVar[bool] = True  # Whether its inputs are tokens, and so have a `sequence_length`.
    may_have_length: ClassVar[bool] = False  # Or else, whether its model says if they have one.
    # How the class names of its transformers models end. A task that lists none takes a model with any head.
    heads: ClassVar[tuple[str, ...]] = ()
    # Whether people put another task's head on such a model, and leave its config naming this one.
    head_is_often_replaced: ClassVar[bool] = False
    reads_audio: ClassVar[bool] = False
    can_be_served: ClassVar[bool] = True  # Whether a request under load is one plain pass, or a decoder's generation.
    extra: ClassVar[str] = ""  # The extra that has the libraries of its data and its metric.
    extra_is_in_images: ClassVar[bool] = True
    starter_keys: ClassVar[tuple[str, ...]] = ()  # Lines for [dataset], which `runner init` writes.
    own_keys: ClassVar[tuple[str, ...]] = ()  # The keys of [dataset] that most tasks refuse, and that it reads.
    example_data: ClassVar[str] = "data.csv"  # A value for `dataset.path`, which `runner init` shows.
    example_columns: ClassVar[str] = ""  # A value for `dataset.columns`, which `runner init` shows.

    @classmethod
    def implementation_for(cls, config: Config) -> str:
        """Where kinds of model need code of their own."""
        return cls.implementation

    @classmethod
    def has_head(cls, config: Config) -> bool:
        """Whether the model was saved with this task's head."""
        return any(name.endswith(cls.heads) for name in architectures(config))

    @classmethod
    def claims(cls, config: Config, folder: Path) -> bool:
        """Whether the model's files show that it is for this task, whatever head its config names."""
        return False

    @classmethod
    def misfit(cls, config: Config) -> str | None:
        """Why a model of this kind cannot do this task with any weights, if it cannot."""
        return None


def architectures(config: Config) -> list[str]:
    """The names of the classes that the model was saved from."""
    names = config.get("architectures")
    return list(map(str, names)) if isinstance(names, list) else []
