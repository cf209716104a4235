"""The `[gate]` table: what a candidate must meet."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from runner.spec.fields import Amount, Table


def from_percent(value: Any) -> Any:
    """0.01 for `"1%"`. Anything without the sign is returned as it is."""
    if not isinstance(value, str) or not value.strip().endswith("%"):
        return value
    try:
        return float(Decimal(value.strip()[:-1]) / 100)  # In floats, 0.7 / 100 is not 0.007.
    except ArithmeticError:
        raise ValueError(f'`{value}` is no percentage; write one such as "0.5%"') from None


Share = Annotated[Amount, BeforeValidator(from_percent)]


class Gate(Table):
    """Limits for every candidate. A missed one gives exit code 3."""

    max_score_drop: Share | None = Field(
        None, description='Towards worse, as 0.01 or `"1%"`: absolute for shares and correlations, else relative.'
    )
    min_agreement: Share | None = Field(
        None, le=1, description='The share of answers equal to the baseline\'s, as 0.99 or `"99%"`.'
    )
    min_speedup: Amount | None = Field(None, description="Over the baseline, at every shape.")
    max_latency_ms: Amount | None = Field(None, description="The median latency, at every shape.")
    max_ram_mb: Amount | None = Field(None, description="Peak RAM.")
    max_vram_mb: Amount | None = Field(None, description="Peak GPU memory.")
    min_capacity: Amount | None = Field(None, description='Under load: requests a second, as `rate = "max"` finds.')
    min_goodput: Amount | None = Field(
        None, description="Under load: requests a second within the limits, at every load."
    )
    max_error_rate: Share | None = Field(None, le=1, description="Under load: the share that may fail. Default: none.")
    max_cost_per_million: Amount | None = Field(None, description="Under load: for tokens or requests, at every load.")
    strict: bool | None = Field(None, description="Fail a check whose outcome is unclear, as `--strict` does.")

    def limits(self) -> dict[str, float]:
        """The limits that are set, by key."""
        return self.model_dump(exclude_none=True, exclude={"strict"})
