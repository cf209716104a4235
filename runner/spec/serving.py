"""The `[serving]` table: the load, and the limits that it must be served within."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from runner.spec.fields import Amount, Integer, LocalPath, Lower, Several, Table, Whole

MOST_RATE, MOST_IN_FLIGHT = 100_000, 10_000


def _one_message(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValueError:
        raise ValueError(f'must be requests a second, up to {MOST_RATE:,}, or "max"; not {value!r}') from None


def _without_p(value: Any) -> Any:
    return value.strip().lower().removeprefix("p").removesuffix("%") if isinstance(value, str) else value


Rate = Annotated[Annotated[Amount, Field(gt=0, le=MOST_RATE)] | Literal["max"], Lower, WrapValidator(_one_message)]


class Limits(Table):
    """What a request may take. A failed one misses them all."""

    ttft_ms: Amount | None = Field(None, gt=0, description="The time to its first token.")
    tpot_ms: Amount | None = Field(None, gt=0, description="The mean time for each of its later tokens.")
    latency_ms: Amount | None = Field(None, gt=0, description="The time to its end.")
    percentile: Annotated[float, BeforeValidator(_without_p)] = Field(
        99, ge=50, le=99.99, description="How many requests in 100 must keep each limit."
    )

    def by_measure(self) -> dict[str, float]:
        """Those that are set, under `ttft`, `tpot` and `latency`."""
        given = self.model_dump(exclude_none=True, exclude={"percentile"})
        return {key.removesuffix("_ms"): limit for key, limit in given.items()}


class Serving(Table):
    """The load. It needs `rate`, `concurrency` or `trace`, and each of their values is timed."""

    rate: Several[Rate] = Field(
        (), max_length=100, description='Requests a second, or `"max"` to search for the most within the limits.'
    )
    arrivals: Annotated[Literal["poisson", "constant"], Lower] = Field(
        "poisson", description="With `rate`: whether requests come at random, or evenly."
    )
    concurrency: Several[Annotated[Integer, Field(ge=1, le=MOST_IN_FLIGHT)]] = Field(
        (), max_length=100, description="Users, each of whom sends a new request when the last has ended."
    )
    trace: LocalPath | None = Field(None, description="A CSV file of arrival times and lengths, to replay.")
    trace_speed: Amount = Field(1, ge=0.0001, le=10_000, description="Replay the trace so many times as fast.")
    limits: Limits = Field(default_factory=Limits, description="What a request may take.")
    shared_prefix: Whole = Field(0, description="So many first tokens are the same in every synthetic prompt.")
    chat: bool = Field(False, description="Send each prompt to an engine as the text of a chat message.")
    timeout: Amount = Field(60, gt=0, le=600, description="Seconds after which a request counts as failed.")

    @model_validator(mode="after")
    def _has_a_load(self) -> Self:
        if not (self.rate or self.concurrency or self.trace):
            raise ValueError('needs a load; add rate = [2, 4], rate = "max", concurrency = [1, 8] or a `trace`')
        if self.arrivals != "poisson" and not self.rate:
            raise ValueError("`arrivals` has no effect without `rate`; remove it")
        if self.trace_speed != 1 and not self.trace:
            raise ValueError("`trace_speed` has no effect without `trace`; remove it")
        return self
