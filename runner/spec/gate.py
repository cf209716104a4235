"""The `[gate]` table: what a candidate must meet."""

from pydantic import Field

from runner.spec.fields import Amount, Table


class Gate(Table):
    """Limits for every candidate. A missed one gives exit code 3."""

    max_score_drop: Amount | None = Field(
        None, description="Towards worse: absolute for shares and correlations, else relative."
    )
    min_agreement: Amount | None = Field(None, le=1, description="The share of answers equal to the baseline's.")
    min_speedup: Amount | None = Field(None, description="Over the baseline, at every shape.")
    max_latency_ms: Amount | None = Field(None, description="The median latency, at every shape.")
    max_ram_mb: Amount | None = Field(None, description="Peak RAM.")
    max_vram_mb: Amount | None = Field(None, description="Peak GPU memory.")
