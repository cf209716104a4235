"""Copies of reports without the names of hosts and the paths of machines, to be shared."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.results.report import Report, load_report
from runner.results.rows import group_by
from runner.results.store import find_reports, report_path

_URL = re.compile(r"\b(?!file:)([a-z][a-z0-9+]*://)(?:[^/\s@]*@)?([^/\s\"'`,;()]+)[^\s\"'`,;()]*", re.IGNORECASE)
# A registry before an image's name, a name before a port, or what follows a flag.
_HOST = re.compile(
    r"^[\w-]+(?:\.[\w-]+)+(?::\d+)?(?=/[\w./-]+[:@]\w)"
    r"|\b[a-z][\w-]*(?:\.[\w-]+)+(?<!\.py):\d{2,5}\b|(?<=--host[ =])[\w.-]+"
)
_PATH = re.compile(
    r"(?:file://|(?<=-[IL])|(?<![\w./:~-])(?:~|(?:\.\./)*\.\.)?|(?<=\w:))/[^\s\"'`,;()/]+/[^\s\"'`,;()]*"
)
_REMOTE = "remote: "  # How a report names hardware that is not ours.
# These hold the user's own texts and the names of a graph's nodes, which only look like paths.
_LEFT_ALONE = ("changed_examples", "tags", "exclude", "samples", "baseline_samples", "token_samples")

log = logging.getLogger(__name__)


class _Aliases:
    """Two hosts or paths never get one alias, or their results would be ranked and charted together."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self._hosts: dict[str, str] = {}
        self._met: dict[str, str] = {}  # What the current run holds as whole values, which its messages may repeat.

    def scrubbed(self, run: list[Any]) -> Any:
        """All reports of a run together, as each names its baseline, whose name may hold a path."""
        self._met = {}
        self._learn(run)
        self._met = dict(sorted(self._met.items(), key=lambda pair: -len(pair[0])))
        return self._scrub(run)

    def _learn(self, value: Any) -> None:
        """A whole value shows where a path with spaces ends, and a URL which words are hosts."""
        if isinstance(value, dict | list):
            for each in value if isinstance(value, list) else (v for k, v in value.items() if k not in _LEFT_ALONE):
                self._learn(each)
        elif isinstance(value, str) and value.startswith("/") and "\n" not in value:
            self._met[value] = self._path(value)
            if len((folder := Path(value).parent).parts) > 2:
                self._met[f"{folder}/"] = ""
        elif isinstance(value, str):
            hosts = [*(found[2] for found in _URL.finditer(value)), *_HOST.findall(value)]
            for host in [value.removeprefix(_REMOTE)] if value.startswith(_REMOTE) else hosts:
                self._met[host] = self._host(host)
                self._met.setdefault(re.sub(r":\d+$", "", host), self._host(host))

    def _scrub(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._scrub(k): each if k in _LEFT_ALONE else self._scrub(each) for k, each in value.items()}
        if isinstance(value, list):
            return list(map(self._scrub, value))
        if not isinstance(value, str):
            return value
        value = _URL.sub(lambda found: found[1] + self._host(found[2]), value)
        for known, alias in self._met.items():
            if known in value:
                end = "" if known.endswith("/") else r"(?![\w-])"
                value = re.sub(rf"(?<![\w.-]){re.escape(known)}{end}", alias.replace("\\", r"\\"), value)
        return _PATH.sub(lambda found: Path(found[0]).name, value)

    def _path(self, path: str) -> str:
        if path not in self._paths:
            name = Path(path).name
            alike = sum(Path(other).name == name for other in self._paths)
            self._paths[path] = f"{name} ({alike + 1})" if alike else name
        return self._paths[path]

    def _host(self, host: str) -> str:
        return self._hosts.setdefault(host, f"host-{len(self._hosts) + 1}")


def anonymous_copies(locations: Iterable[Path], folder: Path) -> Path:
    """Write them into `folder`, as a results folder."""
    aliases = _Aliases()
    folder.mkdir(exist_ok=True)
    paths = (path for location in locations for path in find_reports(location))
    for run in group_by(paths, lambda path: path.parent).values():
        for report in map(Report.model_validate, aliases.scrubbed(list(_tables(run)))):
            if report.finished_at or not report_path(folder, report).exists():
                report.save(report_path(folder, report))
    return folder


def _tables(paths: list[Path]) -> Iterator[Any]:
    for path in paths:
        try:
            yield json.loads(load_report(path).model_dump_json())
        except UserError as error:
            log.warning("skipped: %s", error)
