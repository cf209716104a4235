"""Exports what a test has scored, in its own process."""

import json
from pathlib import Path

from runner.shipping.requests import Assemble


def exported(scoring, examples=100):
    """The folder, and the answers that its script gave in a process of its own. Each is known to be the scored one."""
    done = Assemble(examples).answer(scoring.context)
    assert not done.no_script, done.no_script
    folder = Path(done.folder)
    assert not any("runner" in file.read_text() for file in folder.glob("*.py"))
    return folder, [json.loads(line)["answer"] for line in (folder / "examples.jsonl").read_text().splitlines()]
