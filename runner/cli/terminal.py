"""Progress on the terminal: bars where there is one, plain lines where there is none."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from runner.core.progress import Progress
from runner.results.render.layout import say

_REDRAW_S, _LINE_S = 0.1, 30
# Steps that are short, or that only lead up to one that says more. They would bury the others in a log.
_ROUTINE = (
    *("starting", "reading the model", "encoding the data", "encoding the dataset", "encoding the calibration rows"),
    *("importing its libraries", "loading the model", "running PyTorch, to check the export"),
    *("checking the export", "counting the quantized work", "predicting", "reading its weights"),
    "measuring load time and memory",
)


class PlainLines(Progress):
    """A line for each main step, and for any step after half a minute of silence."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.Lock()
        self._label = ""
        self._shown_at = time.monotonic()
        self._first = (0, 0.0)  # The step's count when it began, and that time.

    def step(self, label: str, done: int | None = None, total: int | None = None) -> None:
        with self._lock:
            now, is_new = time.monotonic(), label != self._label
            if is_new or (done or 0) <= self._first[0]:
                self._label, self._first = label, (done or 0, now)
            if (is_new and label.rpartition(": ")[2] not in _ROUTINE) or now - self._shown_at > _LINE_S:
                self._shown_at = now
                self.note(f"{label} ({done} of {total}{self._left(done, total, now)})" if done and total else label)

    def _left(self, done: int, total: int, now: float) -> str:
        first, since = self._first
        if not first < done < total:
            return ""
        seconds = (now - since) * (total - done) / (done - first)
        return f", about {seconds / 60:.0f} min left" if seconds > 120 else f", about {math.ceil(seconds)} s left"

    def note(self, message: str) -> None:
        for text in message.splitlines():
            say(self._console, text)

    def clear(self) -> None:
        """Make way for results."""


class Bars(PlainLines):
    """Redraws only when told of progress: a thread that did so would run while a worker measures."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        label = Column(no_wrap=True, overflow="ellipsis", max_width=max(20, console.width - 32))
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False, table_column=label),
            bars.BarColumn(bar_width=16),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(compact=True),
            console=console,
            auto_refresh=False,
            speed_estimate_period=math.inf,  # By default it forgets a step after 30 s, and a launch may take longer.
            transient=True,
            redirect_stdout=False,
        )

    def step(self, label: str, done: int | None = None, total: int | None = None) -> None:
        with self._lock:
            if label != self._label:
                for task in self._bars.task_ids:
                    self._bars.remove_task(task)
                self._label, self._shown_at = label, 0
                self._bars.start()
                self._bars.add_task(label, total=total)
            self._bars.update(self._bars.task_ids[0], completed=done, total=total)
            if time.monotonic() - self._shown_at > _REDRAW_S:
                self._shown_at = time.monotonic()
                self._bars.refresh()

    def clear(self) -> None:
        with self._lock:
            self._label = ""
            self._bars.stop()


class _Warnings(logging.Handler):
    def __init__(self, progress: Progress) -> None:
        super().__init__(logging.WARNING)
        self._progress = progress

    def emit(self, record: logging.LogRecord) -> None:
        self._progress.note(f"warning: {record.getMessage()}")


@contextmanager
def terminal_progress() -> Iterator[PlainLines]:
    """Progress and logged warnings on standard error."""
    console = Console(stderr=True)
    progress = Bars(console) if console.is_interactive else PlainLines(console)
    handler = _Warnings(progress)
    logging.getLogger("runner").addHandler(handler)
    try:
        yield progress
    finally:
        logging.getLogger("runner").removeHandler(handler)
        progress.clear()
