"""The `inputs` table: what a model of the user's own takes."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from runner.spec.fields import Count, Integer, Lower, Table, Text

BATCH, SEQUENCE = "batch", "sequence"
_SPELLINGS = {"float32": "fp32", "float": "fp32", "long": "int64", "int": "int64"}


def _dtype(value: Any) -> Any:
    return _SPELLINGS.get(name := value.strip().lower(), name) if isinstance(value, str) else value


def _one_message(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValueError:
        raise ValueError(f'holds sizes, "{BATCH}" and "{SEQUENCE}", not {value!r}') from None


Axis = Annotated[Count | Literal["batch", "sequence"], Lower, WrapValidator(_one_message)]


class Input(Table):
    """One tensor, under the name of its argument. What is left out comes from the model, or from the dataset's rows."""

    shape: tuple[Axis, ...] | None = Field(
        None, min_length=1, max_length=8, description='Its axes: `"batch"` first, then sizes or `"sequence"`.'
    )
    dtype: Annotated[Literal["fp32", "int64", "int32", "uint8", "bool"], BeforeValidator(_dtype)] | None = Field(
        None, description="Its type. Floats take the experiment's `dtype` inside the model. Default: `fp32`."
    )
    low: Integer | None = Field(None, description="For integers: the least value to time with. Default: 1.")
    high: Integer | None = Field(None, description="The largest. Default: `low`.")
    column: Text | None = Field(None, description="Its column or array in the dataset. Default: its own name.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shape and (BATCH in self.shape[1:] or self.shape[0] == SEQUENCE):
            raise ValueError(f'needs "{BATCH}" as its first axis; swap the axes in a module around the model')
        if self.high is not None and self.high < (1 if self.low is None else self.low):
            raise ValueError("`high` is below `low`; raise it, or set `low`")
        return self
