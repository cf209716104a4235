"""The `[operators]` table: which operator calls are benchmarked."""

from pydantic import Field

from runner.spec.fields import Location, Table, is_local


class Operators(Table):
    """The calls of `scenario = "operators"`."""

    trace: Location = Field(description="A trace, a folder of traces, a Parquet file, or a URL.")

    def local_paths(self) -> list[str]:
        """What a container must be able to read."""
        return [self.trace] if is_local(self.trace) else []
