"""The `[dataset]` table: what quality is measured on."""

from pydantic import Field

from runner.spec.fields import Count, Location, Several, Table, Text, Whole, is_local


class Dataset(Table):
    """The data to score on. Leave it out to measure speed only."""

    path: Location = Field(description="A Hub id, a folder or a file.")
    config: Text | None = Field(None, description="The dataset's configuration, where it has several.")
    split: Text | None = Field(None, description="The split. Default: `validation`, `test` or the only one.")
    revision: Text | None = Field(None, description="A branch, tag or commit of a Hub dataset.")
    limit: Count | None = Field(None, description="Score the first rows only.")
    shuffle: bool = Field(False, description="With `limit`, take a seeded sample instead of the first rows.")
    columns: dict[str, Text] = Field({}, description="The column for each role. Inferred where that is unambiguous.")
    labels: tuple[Text, ...] | None = Field(None, description="Label names in id order, where the data has none.")
    label_map: dict[str, Text] = Field({}, description="The data's name for each of the model's labels.")
    metrics: Several[Location] = Field((), description="Further metrics: `evaluate` modules, by Hub id or folder.")
    batch_size: Count | None = Field(None, description="Rows per batch while scoring. Default: the task's.")
    max_length: Count | None = Field(None, description="Tokens per example or window. Default: the task's.")
    stride: Whole | None = Field(None, description="Tokens that neighbouring windows share.")

    def local_paths(self) -> list[str]:
        """What a container must be able to read."""
        return [location for location in (self.path, *self.metrics) if is_local(location)]
