"""Two rules for `make lint`: no modules import each other in a circle, and generic code names no feature."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp

from runner.core.paths import PACKAGE
from runner.spec.features import BACKENDS, SCENARIOS, TASKS

GENERIC = ("engine", "worker", "launchers", "results", "data")
# A released import path, the stored report's fields, and the CSV's columns.
EXEMPT_FILES = ("worker/plugin.py", "results/operators.py", "results/columns.py")
# An argument of Docker's; the report's field `operators` and the module of its type; a variable that torch reads; a
# spelling of a split.
EXEMPT_WORDS = re.compile(
    r'custom_context=|(report|results)\.operators|operators: OperatorResults|PYTORCH_NVML|"train", "training"'
)
# Generation is a part of the inference scenario, so it has no name in the registry.
_NAMES = [*BACKENDS.built_in, *TASKS.built_in, *SCENARIOS.built_in, "onnx runtime", "generation", "prefill"]
# A name also counts inside another, as in `print_operators`, and with a space or an underscore for its hyphen.
FEATURE = re.compile(rf"(?<![a-z])({'|'.join(_NAMES).replace('-', '[-_ ]')})(?![a-z])", re.IGNORECASE)


def named_features(package: Path) -> Iterator[str]:
    for file in sorted(file for folder in GENERIC for file in (package / folder).rglob("*.py")):
        if file.relative_to(package).as_posix() not in EXEMPT_FILES:
            for number, line in enumerate(file.read_text().splitlines(), 1):
                if found := FEATURE.search(EXEMPT_WORDS.sub("", line)):
                    yield f"{file}:{number}: generic code names `{found[1]}`; ask for a trait instead"


def import_cycles(package: str) -> Iterator[str]:
    """Imports inside functions count too."""
    graph = grimp.build_graph(package, exclude_type_checking_imports=True, cache_dir=None)
    try:
        TopologicalSorter(
            {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        ).prepare()
    except CycleError as error:
        yield f"import cycle: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join([*import_cycles("runner"), *named_features(PACKAGE)]) or None)
