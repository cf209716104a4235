"""From a spec's name or path to its validated comparisons."""

from collections.abc import Sequence
from copy import deepcopy
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import islice
from os.path import isfile
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runner.core.errors import UserError
from runner.core.paths import bundled
from runner.spec import rules
from runner.spec.expand import expand
from runner.spec.fields import Origin, clean_key
from runner.spec.messages import explain
from runner.spec.model import Spec
from runner.spec.read import read_toml


def load_specs(name_or_path: str | Path, sets: Sequence[str] = ()) -> list[Spec]:
    """The comparisons of one spec file: one, or one for each combination of its top-level `sweep`."""
    path = find_spec(str(name_or_path))
    tables, text = read_toml(path)
    return specs_from_tables(tables, path.stem, sets, path, text)


def specs_from_tables(
    tables: dict[str, Any], name: str, sets: Sequence[str] = (), path: Path | None = None, text: str = ""
) -> list[Spec]:
    """Expand and validate raw tables. `path` and `text` are of the file that they came from, if they did."""
    typed = frozenset(setting.partition("=")[2].strip().strip("\"'") for setting in sets)
    origin = Origin(path.absolute().parent if path else Path.cwd(), typed)
    source = f"{path or name}{' (with --set)' * bool(sets)}"
    if misspelt := "experiment" not in map(clean_key, tables) and get_close_matches("experiment", tables, n=1):
        raise UserError(f"{source}: unknown key `{misspelt[0]}`; did you mean `experiment`?")
    specs = []
    try:
        for comparison, origins in expand(deepcopy(tables), name, sets):
            try:
                specs.append(Spec.model_validate(comparison, context=origin))
            except ValidationError as error:
                raise UserError(explain(error, comparison, origins, source, text)) from None
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None
    check_specs(specs, source)
    return specs


def check_specs(specs: Sequence[Spec], source: str) -> None:
    """Raise UserError for the faults that span several keys."""
    faults = (fault for spec in specs for fault in rules.faults(spec))
    found = dict.fromkeys([*islice(faults, 10), *islice(rules.clashes((spec.name for spec in specs), "specs"), 10)])
    if found:
        raise UserError("\n".join(f"{source}: {fault}" for fault in found))


def load_all(names: Sequence[str | Path], sets: Sequence[str] = (), only: Sequence[str] = ()) -> list[Spec]:
    """Several files' comparisons, narrowed to the experiments that `only` names."""
    specs = [spec for name in names for spec in load_specs(name, sets)]
    for clash in rules.clashes((spec.name for spec in specs), "specs"):
        raise UserError(clash)
    return _narrow(specs, only) if only else specs


def with_launcher(spec: Spec, name: str) -> Spec:
    return spec.model_copy(update={"launcher": spec.launcher.model_copy(update={"name": name})})


def find_spec(name: str) -> Path:
    folders = (Path("specs"), bundled("specs"))
    file = name if name.endswith(".toml") else f"{name}.toml"
    for path in (Path(name), Path(file), *(folder / file for folder in folders)):
        if isfile(path):  # noqa: PTH113 - unlike Path.is_file, it never raises
            return path
    known = sorted({path.stem for folder in folders for path in folder.glob("*.toml")})
    nearest = "".join(f" Did you mean `{match}`?" for match in get_close_matches(name, known, n=1))
    raise UserError(f"there is no spec {name}.{nearest} Give a path, or one of: {', '.join(known)}")


def _narrow(specs: list[Spec], only: Sequence[str]) -> list[Spec]:
    labels = list(dict.fromkeys(experiment.label for spec in specs for experiment in spec.experiment))
    for pattern in only:
        if not any(matches(label, pattern) for label in labels):
            raise UserError(f"--only {pattern} matches no experiment; there are: {', '.join(labels[:30])}")
    return narrowed(specs, only)


def narrowed(specs: list[Spec], only: Sequence[str]) -> list[Spec]:
    """With the experiments that `only` names, or with all if it is empty."""
    labels = {experiment.label for spec in specs for experiment in spec.experiment}
    wanted = {label for label in labels if not only or any(matches(label, pattern) for pattern in only)}
    kept = ((spec, tuple(each for each in spec.experiment if each.label in wanted)) for spec in specs)
    return [spec.model_copy(update={"experiment": experiments}) for spec, experiments in kept if experiments]


def matches(label: str, pattern: str) -> bool:
    label, pattern = label.casefold(), pattern.casefold()
    return pattern in (label, label.partition("@")[0]) or fnmatchcase(label, pattern)
