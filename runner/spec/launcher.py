"""The `[launcher]` table: where workers run, and within what limits."""

from typing import Annotated, Literal

from pydantic import Field

from runner.spec.fields import Count, LocalPath, Lower, Table, Text


class Launcher(Table):
    """Where workers run. `--launcher` overrides `name`."""

    name: Annotated[Literal["auto", "docker", "apptainer", "process"], Lower] = Field(
        "auto", description="`auto` takes the first of `docker`, `apptainer` and `process` that can be used."
    )
    cpus: Count | None = Field(None, description="Use this many CPUs. Default: all that the run may use.")
    memory_mb: Count | None = Field(None, description="The most RAM that one experiment may use.")
    shm_mb: Count = Field(1024, description="A container's shared memory.")
    isolation: Annotated[Literal["warn", "error"], Lower] = Field(
        "warn", description="What happens when another process uses the GPU."
    )
    base_image: Text | None = Field(None, description="Build images on this base. Default: `$RUNNER_BASE_IMAGE`.")
    wheels: LocalPath | None = Field(None, description="A folder of wheels for images. Default: `$RUNNER_WHEELS`.")
    ca_bundle: LocalPath | None = Field(None, description="Certificates to trust. Default: `$RUNNER_CA_BUNDLE`.")
