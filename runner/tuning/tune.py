"""Conducts `runner tune`: the search, the confirmation, and the folder to ship."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.core.errors import UserError
from runner.core.files import write_atomically
from runner.core.progress import Progress
from runner.engine.comparison import Comparison
from runner.engine.placement import Placed, lanes_for, place
from runner.engine.provenance import provenance_of
from runner.engine.run import LocalRun
from runner.engine.trial import ComparisonContext, needs_of
from runner.engine.worker import StageError
from runner.launchers.base import Needs, WorkerLauncher
from runner.machine import cpus, gpus
from runner.results.report import Provenance, Report
from runner.results.store import file_name, find_reports, load_report, report_path
from runner.shipping.export import DEFAULT_EXAMPLES, write_export
from runner.shipping.folder import check_folder
from runner.shipping.requests import Assemble
from runner.spec.dataset import Dataset
from runner.spec.experiment import Experiment
from runner.spec.features import BACKENDS
from runner.spec.gate import Gate
from runner.spec.model import Job, Spec
from runner.tuning import ship
from runner.tuning.deadline import Deadline, OutOfTimeError
from runner.tuning.goal import Goal
from runner.tuning.measurements import Measurer
from runner.tuning.recipes import Device, Recipe, choose_recipes
from runner.tuning.search import Attempt, Search
from runner.tuning.search_csv import search_csv
from runner.tuning.verdict import Outcome

DEFAULT_MAX_SCORE_DROP = 0.01


@dataclass
class Tuning:
    """Making one checks all that can be checked before a worker starts. The spec's gate is the quality budget."""

    spec: Spec
    results: Path
    progress: Progress
    output: Path | None
    only: Sequence[str]
    time_budget: float  # In seconds.
    provenance: Provenance = field(default_factory=provenance_of)

    def __post_init__(self) -> None:
        _check(self.spec)
        gate = self.spec.gate or Gate()
        if gate.max_score_drop is None and gate.min_agreement is None:
            gate = gate.model_copy(update={"max_score_drop": DEFAULT_MAX_SCORE_DROP})
        self.goal = Goal(gate.max_score_drop, gate.min_agreement, bool(gate.strict))
        self._gpus = gpus.visible_gpus()
        self._lane = lanes_for([self.spec], cpus.allowed_cpus(), self._gpus)[0]
        self._shipped_runs = Path("tuned", file_name(self.spec.name))
        # One budget holds for all. Under a name of their own, half the rows never pass for a run of the spec.
        experiments = tuple(each.model_copy(update={"gate": None}) for each in self.spec.experiment)
        changes = {"name": f"{self.spec.name[:195]}-tune", "gate": gate, "experiment": experiments}
        self.spec = self.spec.model_copy(update=changes)
        placed = place(self.spec, self._lane, self._gpus)  # Without those that are meant for another kind of device.
        self._baseline, own = placed[0].job, [each.job.experiment for each in placed]
        self.recipes, self.left_out = choose_recipes(own, Device.of(placed[0].gpu), self.only)
        for recipe in list(self.recipes):
            if misfit := _misfit(self.spec.job(recipe.experiment())):
                self.left_out[recipe.name] = misfit
                self.recipes.remove(recipe)

    def conduct(self) -> Outcome:
        if not self.recipes:
            reasons = "".join(f"; {name}: {reason}" for name, reason in self.left_out.items())
            raise UserError(f"--only leaves nothing to try against the baseline{reasons}; widen it")
        check_folder(self.output or self._shipped_runs / "run", self.results)
        # The launcher must suit the spec's own candidates too, such as a plugin's backend, which has no image.
        run = LocalRun([self.spec], self.results, self.progress, provenance=self.provenance)
        with run.claim(self.spec) as (_, context):
            self._leave_out_those_with_no_image(context)
            deadline = Deadline(self.time_budget)
            outcome = Outcome(self.goal, self.results / file_name(context.spec) / context.run)
            self._tune(replace(context, cancelled=deadline.cancelled), deadline, outcome)
            outcome.seconds = deadline.spent
            return outcome

    def _place(self, experiment: Experiment, rows: Dataset | None) -> Placed:
        spec = self.spec.model_copy(update={"experiment": (experiment,), "dataset": rows})
        return place(spec, self._lane, self._gpus)[0]

    def _leave_out_those_with_no_image(self, context: ComparisonContext) -> None:
        faults: dict[object, str | None] = {}  # By image, so that no build fails twice.
        for recipe in list(self.recipes):
            needs = needs_of(self._place(recipe.experiment(), None), cache=context.cache)
            if (image := (needs.our_image, needs.image, needs.base)) not in faults:
                faults[image] = self._prepare(needs, context.launcher)
            if fault := faults[image]:
                self.left_out[recipe.name] = fault
                self.recipes.remove(recipe)

    def _prepare(self, needs: Needs, launcher: WorkerLauncher) -> str | None:
        """Why there is no image for it, if there is none. An add-on takes gigabytes, so --only must name it."""
        try:
            addon = None if needs.image else needs.addon
            unasked = addon and not any(addon.name in pattern.casefold() for pattern in self.only)
            if addon and unasked and (command := launcher.how_to_get(addon)):
                return f"{addon.name} is not here; get it with `{command}`"
            launcher.prepare(needs, self.progress)
        except UserError as error:
            return str(error)
        return None

    def _tune(self, context: ComparisonContext, deadline: Deadline, outcome: Outcome) -> None:
        with closing(Measurer(self._baseline, self._place, context, deadline)) as measurer:
            finalists = self._search(measurer, outcome)
        while len(finalists) > 1 and measurer.time_to_confirm(finalists) > deadline.left:
            finalists.pop()
        if not finalists:
            return
        experiments = tuple(measurer.scored[label] for label in (measurer.baseline.name, *finalists))
        spec = self.spec.model_copy(update={"experiment": experiments, "dataset": measurer.held_out_rows})
        seconds = measurer.time_to_confirm(finalists)
        more = " and what timing.precision needs" if spec.timing.precision else ""
        self.progress.note(f"confirming on the held-out rows, in about {seconds:.0f} s{more}: {', '.join(finalists)}")
        self._confirm(_planning_within(spec, deadline.left - seconds), context, deadline, outcome)
        if not (winner := outcome.verdict.winner):
            return
        # The held-out rows are only unseen if the data stayed as it was.
        before, after = measurer.baseline.report.environment, outcome.reports[0].environment
        if (before.model_digest, before.data_digest) != (after.model_digest, after.data_digest):
            raise UserError("the model or the data changed during the search; tune again once nothing writes there")
        self._ship(spec, winner, context, outcome)

    def _ship(self, spec: Spec, winner: Report, context: ComparisonContext, outcome: Outcome) -> None:
        folder, baseline = self.output or self._shipped_runs / context.run, outcome.reports[0]
        write_atomically(outcome.folder / ship.SPEC, ship.spec_text(spec, winner, baseline, outcome.folder))
        texts = {
            ship.SPEC: ship.spec_text(spec, winner, baseline, folder),
            ship.FIGURES: ship.figures_text(winner, outcome),
        }
        placed = self._place(next(each for each in spec.experiment if each.label == winner.experiment), spec.dataset)
        try:
            done = write_export(winner, baseline, placed, context, folder, Assemble(DEFAULT_EXAMPLES), texts)
        except StageError as error:
            report = report_path(context.results, winner)
            raise UserError(
                f"the winner's folder could not be written ({error}); then `runner export {report} DIR`"
            ) from error
        outcome.shipped = done.folder
        if done.no_script:
            self.progress.note(f"warning: the folder has no script: {done.no_script}")

    def _search(self, measurer: Measurer, outcome: Outcome) -> list[str]:
        """Returns the finalists' labels."""
        try:
            measurer.start()
        except StageError as error:
            outcome.failure = f"{measurer.baseline.name}: {error.status}: {error}"
            return []
        except OutOfTimeError:
            outcome.out_of_time = True
            return []
        task, quality = measurer.baseline.report.task, measurer.baseline.report.quality
        if quality and quality.metric and quality.score is None:
            raise UserError(
                f"the baseline's {quality.metric} is undefined, so no candidate can be judged; "
                "check that the labels, and its answers, are not all the same"
            )
        if self.goal.max_score_drop is not None and quality and quality.score is None:
            raise UserError("the dataset has no labels, so no score can drop; give --min-agreement alone, such as 0.99")
        search = Search(measurer, self.goal)
        search.run(
            suited := [each for each in self.recipes if each.name in self.only or each.suits(task)] or self.recipes
        )
        self.left_out |= {each.name: "for other tasks; --only tries one" for each in self.recipes if each not in suited}
        left_out = [Attempt(Recipe(name, {}), "left out", reason=reason) for name, reason in self.left_out.items()]
        outcome.attempts, outcome.out_of_time = search.attempts + left_out, search.out_of_time
        write_atomically(outcome.folder / "search.csv", search_csv(outcome.attempts))
        if measurer.calibrates_on_search_rows:
            self.progress.note("the data has no other split, so calibration took rows from the search's half")
        return [attempt.recipe.label for attempt in search.finalists()]

    def _confirm(self, spec: Spec, context: ComparisonContext, deadline: Deadline, outcome: Outcome) -> None:
        """An ordinary comparison, and the only look at the held-out rows."""
        try:
            with deadline.keeping(0):
                Comparison(place(spec, self._lane, self._gpus), context).run()
        except OutOfTimeError:
            outcome.out_of_time = True
        outcome.reports = sorted(map(load_report, find_reports(outcome.folder)), key=lambda report: report.position)
        if outcome.reports and (baseline := outcome.reports[0]).status not in ("ok", "interrupted"):
            outcome.failure = f"{baseline.experiment}: {baseline.status}: {baseline.reason}"


def _misfit(job: Job) -> str | None:
    """Why a recipe cannot take this kind of model."""
    if not job.model:
        return "the baseline is only a file of weights; name its `model` in the spec"
    if job.has_own_graph and not (backend := BACKENDS[job.experiment.backend]).reads_onnx:
        return f"the baseline is an .onnx file, which {backend.__name__} cannot run"
    return job.experiment.job_refusal(job, None) if job.source != "transformers" or job.has_own_graph else None


def _planning_within(spec: Spec, seconds: float) -> Spec:
    """A plan for `timing.precision` that outlasts the time budget would leave no result at all."""
    if not spec.timing.precision or spec.timing.limit_s <= seconds:
        return spec
    return spec.model_copy(update={"timing": spec.timing.model_copy(update={"max_seconds": max(1, int(seconds))})})


def _check(spec: Spec) -> None:
    if spec.traits.is_client:
        raise UserError(f'tuning times single calls; tune without scenario = "{spec.scenario}", then run the winner')
    if not spec.dataset:
        raise UserError(f"{spec.name} has no [dataset], and tuning needs rows to judge quality on; add one")
    if not spec.timing.seconds:
        raise UserError(f"{spec.name} has timing.seconds = 0, and tuning needs timings; add --set timing.seconds=3")
    if spec.dataset.limit == 1:
        raise UserError("dataset.limit = 1 cannot be split into rows to search on and rows to confirm on; raise it")


def with_budget(spec: Spec, **limits: float | bool | None) -> Spec:
    """The spec with those of these keys of `[gate]` that are given."""
    given = (spec.gate or Gate()).model_dump() | {key: limit for key, limit in limits.items() if limit is not None}
    return spec.model_copy(update={"gate": Gate.model_validate(given)}) if set(limits.values()) != {None} else spec
