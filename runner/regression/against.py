"""Conducts the comparison: each experiment of the working tree is the candidate, and the commit's its baseline."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.core.errors import UserError
from runner.core.paths import PACKAGE, cache_root
from runner.core.progress import Progress
from runner.engine.comparison import Comparison
from runner.engine.placement import Placed, Side
from runner.engine.provenance import provenance_of
from runner.engine.run import LocalRun
from runner.engine.scratch import scratch_folder
from runner.engine.trial import needs_of
from runner.regression import differences, libraries
from runner.regression.checkout import check_out
from runner.results.checks import Check
from runner.results.compare import Limits, compare_pair
from runner.results.report import Report
from runner.results.store import load_report
from runner.spec.fields import is_local
from runner.spec.load import find_spec, load_all, narrowed, with_launcher
from runner.spec.model import Job, Spec

BEFORE, AFTER = "before", "after"
# Two sides are paired only if they meet the same shapes, rows and load. These keys are the working tree's on both.
_TERMS = ("scenario", "timing", "serving", "seed", "launcher", "dataset")
# But these say how the model is fed and stopped, and not which rows there are.
_OWN_OF_DATASET = (
    "max_length",
    "prefixes",
    "image_size",
    "prompt",
    "system",
    "chat",
    "shots",
    "max_new_tokens",
    "stop",
)
_FINEST_PRECISION, _COARSEST_PRECISION = 0.005, 0.05


@dataclass(frozen=True)
class Pair:
    """One experiment on both sides. It has no reports if only one side has it."""

    spec: str
    experiment: str
    checks: list[Check]
    differences: list[str] = field(default_factory=list)
    reports: tuple[Report, ...] = ()
    caveats: list[str] = field(default_factory=list)  # What may differ without showing.

    @property
    def notes(self) -> list[str]:
        """The differences and the caveats, for a list that holds those of other experiments too."""
        lines = self.differences or ["no difference was found"] * bool(self.reports)
        return [f"{self.spec}/{self.experiment}: {line}" for line in (*lines, *self.caveats)]


@dataclass
class Against:
    name: str  # The spec's name or path.
    ref: str
    results: Path
    progress: Progress
    limits: Limits
    sets: Sequence[str] = ()
    only: Sequence[str] = ()
    launcher: str | None = None
    requirements: Path | None = None
    tags: dict[str, str] = field(default_factory=dict)

    def conduct(self, finished: Callable[[Pair], None]) -> None:
        file, specs = find_spec(self.name), load_all([self.name], self.sets, self.only)
        path = file.parent.resolve() / file.name  # If it is a link, its paths still start here.
        for spec in specs:
            if not spec.traits.needs_model:
                raise UserError(f'scenario = "{spec.scenario}" has no model to take from a commit; compare two runs')
        with scratch_folder(cache_root()) as folder:
            self._checkout = check_out(path, self.ref)
            self._checkout.share(
                Path(spec.dataset.path) for spec in specs if spec.dataset and is_local(spec.dataset.path)
            )
            self._why_missing = f"{self.ref} lacks it"
            earlier = {spec.name: spec for spec in self._earlier_specs(path)}
            self._make_sides(path, folder)
            for spec in specs:
                for pair in self._pairs(earlier.pop(spec.name, None), spec):
                    finished(pair)
            for spec in earlier.values():
                for experiment in spec.experiment:
                    finished(self._one_sided(spec.name, experiment.label, is_new=False))

    def _earlier_specs(self, path: Path) -> list[Spec]:
        """None if the commit has no valid one: a change that adds or mends a spec must not fail for that."""
        checkout = self._checkout
        if not (file := checkout.then(path)).is_file() or not file.resolve().is_relative_to(checkout.tree):
            self._why_missing = f"{self.ref} has no {path.relative_to(checkout.root)}"
            return []
        try:
            specs = narrowed(load_all([file], self.sets), self.only)
            # A path that is absolute, or was given with --set, leads to the working tree.
            moved = (checkout.moved(spec.model_dump(mode="json")) for spec in specs)
            return [Spec.model_validate(tables, context="resolved") for tables in moved]
        except (UserError, ValueError) as error:
            fault = str(error).replace(f"{checkout.tree}/", "").partition("\n")[0]
            self._why_missing = f"the spec is not valid at {self.ref} ({fault})"
            return []

    def _make_sides(self, path: Path, folder: Path) -> None:
        checkout, now = self._checkout, provenance_of([path], self.tags)
        # Whatever a commit or its requirements hold under our name, both workers must be of this release.
        (ours := folder / "ours").mkdir()
        (ours / PACKAGE.name).symlink_to(PACKAGE)
        own = checkout.import_folders()
        then = now.model_copy(update={"commit": checkout.commit, "dirty": False})
        self._before, self._after = Side(then, None, (ours, *map(checkout.then, own))), Side(now, None, (ours, *own))
        self._other_libraries: list[str] = []
        if file := libraries.find_file(checkout, path, self.requirements):
            old, new = list(libraries.pins_of(checkout.then(file))), list(libraries.pins_of(file))
            if sorted(old) != sorted(new):
                self._install(file, old, new)
        self._caveats = []
        if not self._other_libraries and (unread := libraries.unread_changes(checkout)):
            self._caveats.append(
                f"{', '.join(unread)} changed, but both sides got the libraries that are installed here; "
                f"to compare libraries too, commit their versions in {libraries.USUAL_FILE}"
            )

    def _install(self, file: Path, old: libraries.Pins, new: libraries.Pins) -> None:
        name = file.relative_to(self._checkout.root)
        if self.launcher not in (None, "auto", "process"):
            raise UserError(f"{name} changed, and an image has its own libraries; use --launcher process")
        self.launcher = "process"
        python = libraries.python_with(old, self._checkout.then(file).parent, self.ref, self.progress)
        self._before = replace(self._before, python=python)
        python = libraries.python_with(new, file.parent, "the working tree", self.progress)
        self._after = replace(self._after, python=python)
        for word, lines in (("had", set(old) - set(new)), ("now has", set(new) - set(old))):
            if names := sorted({line.partition(" --hash")[0] for _, line in lines}):
                self._other_libraries.append(f"{name} {word}: {', '.join(names)}")

    def _pairs(self, old: Spec | None, written: Spec) -> Iterator[Pair]:
        new = self._as_measured(written)
        run = LocalRun([new], self.results, self.progress)
        before = _by_label(run.place(_on_terms_of(new, old))) if old else {}
        for label, after in _by_label(run.place(new)).items():
            if not (old and (baseline := before.pop(label, None))):
                yield self._one_sided(new.name, label, is_new=True)
                continue
            found = differences.in_settings(self._checkout, _job(old, label), baseline.job, _job(written, label))
            found_in_files = differences.in_files(self._checkout, baseline.job, after.job)
            listed = [*found, *found_in_files, *self._other_libraries]
            caveats = [*differences.shared_files(self._checkout, baseline.job), *self._caveats]
            reports = self._measure(run, new, baseline, after)
            checks = [Check(new.name, label, *finding) for finding in compare_pair(*reports, self.limits)]
            listed += differences.in_environments(*reports)
            if not listed and len({report.environment.model_digest for report in reports} - {None}) > 1:
                listed = ["the module computes something else, through files that it opens or imports by itself"]
            yield Pair(new.name, label, checks, listed, reports, caveats)
        for label in before:
            yield self._one_sided(new.name, label, is_new=False)

    def _measure(self, run: LocalRun, spec: Spec, before: Placed, after: Placed) -> tuple[Report, Report]:
        name = f"{spec.name[:90]}-against-{after.job.experiment.label[:90]}"
        placed = [_named(before, BEFORE, self._before), _named(after, AFTER, self._after)]
        with run.claim(spec.model_copy(update={"name": name})) as (_, context):
            context.launcher.prepare(needs_of(placed[0], cache=context.cache), self.progress)
            old, new = map(load_report, Comparison(placed, replace(context, baseline=BEFORE)).run())
        return old, new

    def _as_measured(self, spec: Spec) -> Spec:
        """An unchanged experiment passes only if its interval is narrower than the limit."""
        if spec.timing.seconds and not spec.timing.precision:
            precision = min(max(self.limits.max_slowdown / 2, _FINEST_PRECISION), _COARSEST_PRECISION)
            spec = spec.model_copy(update={"timing": spec.timing.model_copy(update={"precision": precision})})
        return with_launcher(spec, self.launcher) if self.launcher else spec

    def _one_sided(self, spec: str, label: str, *, is_new: bool) -> Pair:
        if is_new:
            return Pair(
                spec, label, [Check(spec, label, "status", "unclear", f"{self._why_missing}, so it was not run")]
            )
        return Pair(spec, label, [Check(spec, label, "status", "fail", f"it is in {self.ref}, but is gone now")])


def _on_terms_of(new: Spec, old: Spec) -> Spec:
    terms = {key: getattr(new, key) for key in _TERMS}
    if new.dataset and old.dataset:
        terms["dataset"] = new.dataset.model_copy(update={key: getattr(old.dataset, key) for key in _OWN_OF_DATASET})
    return old.model_copy(update=terms)


def _by_label(placed: list[Placed]) -> dict[str, Placed]:
    return {each.job.experiment.label: each for each in placed}


def _job(spec: Spec, label: str) -> Job:
    return spec.job(next(each for each in spec.experiment if each.label == label))


def _named(placed: Placed, name: str, side: Side) -> Placed:
    """Without its gate, whose limits are meant for the spec's own baseline."""
    experiment = placed.job.experiment.model_copy(update={"name": name, "gate": None})
    return replace(placed, job=placed.job.model_copy(update={"experiment": experiment, "gate": None}), side=side)
