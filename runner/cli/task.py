"""What a task of a job array runs: `python -m runner.cli.task SUBMISSION NUMBER`."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from runner.cli import EXIT_FAILED, EXIT_INTERRUPTED
from runner.cli.run import conduct_and_print
from runner.cli.signals import treat_termination_as_interruption
from runner.cli.terminal import PlainLines, terminal_progress
from runner.cluster.submission import Submission, Work
from runner.core.errors import UserError, explain_os_error
from runner.engine.run import LocalRun
from runner.machine.cpus import allowed_cpus
from runner.results.leaderboard import update_leaderboard
from runner.spec.model import Spec


def run_task(submission: Submission, number: int, progress: PlainLines) -> bool:
    """Whether all went well. A requeued task comes here again, and goes on with the same runs."""
    with suppress(KeyError, OSError):
        submission.log(number).symlink_to("{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}.log".format_map(os.environ))
    progress.note(f"task {number} of submission {submission.id}, on {socket.gethostname()}")
    task = submission.task(number)
    outcomes = [_compare(work, submission, progress) for work in task.work]
    ended = submission.folder / "ended"
    (ended / str(number)).touch()
    if sum(1 for _ in ended.iterdir()) >= task.of:  # Only the last one, as this reads every report.
        update_leaderboard(submission.results)
    return all(outcomes)


def _compare(work: Work, submission: Submission, progress: PlainLines) -> bool:
    try:
        run = LocalRun([_within_grant(work.spec)], submission.results, progress, run_id=work.run)
        reports = conduct_and_print(run, progress)
    except UserError as error:
        progress.note(f"error: {error}")
        return False
    submission.checked(work.spec.name).touch()
    return all(report.status == "ok" for report in reports)


def _within_grant(spec: Spec) -> Spec:
    """Where Slurm does not bind a job to its CPUs, tasks on one node still each keep to CPUs of their own."""
    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    if spec.launcher.cpus or not granted.isdecimal() or not 0 < int(granted) < len(allowed_cpus()):
        return spec
    return spec.model_copy(update={"launcher": spec.launcher.model_copy(update={"cpus": int(granted)})})


def main(folder: str, number: str) -> int:
    treat_termination_as_interruption()
    with terminal_progress() as progress:
        try:
            return 0 if run_task(Submission(Path(folder)), int(number), progress) else EXIT_FAILED
        except KeyboardInterrupt:
            progress.note("interrupted; finished results are saved")
            return EXIT_INTERRUPTED
        except (UserError, OSError) as error:
            progress.note(f"error: {explain_os_error(error) if isinstance(error, OSError) else error}")
            return EXIT_FAILED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
