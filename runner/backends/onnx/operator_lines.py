"""Finds the user's line that calls an operator which the exporter refuses. Its own error names only the operator."""

import re
import traceback
from typing import Any

from torch.overrides import TorchFunctionMode

from runner.core.user_code import users_lines


def line_of_operator(module: Any, inputs: tuple[Any, ...], error: BaseException) -> list[str]:
    """Runs the module once more. Empty if the error names no operator, or none of the user's lines calls it."""
    lines: list[str] = []

    class Watch(TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            owners = (function, getattr(function, "__self__", None))  # A property, such as `mT`, comes as its getter.
            if named and any(getattr(each, "__name__", "").strip("_") == named[1].strip("_") for each in owners):
                lines.extend(users_lines(traceback.extract_stack())[-1:])
            return function(*args, **(kwargs or {}))

    if named := re.search(r"aten::(\w+)", str(error)):
        with Watch():
            module(*inputs)
    return lines[:1]
