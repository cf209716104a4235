"""The arguments that several commands share."""

from pathlib import Path
from typing import get_args

import click

from runner.spec.launcher import Launcher

Texts = tuple[str, ...]  # What a repeatable argument gives.

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)

specs = click.argument("names", metavar="SPEC...", nargs=-1, required=True)
sets = click.option(
    "--set", "sets", multiple=True, metavar="KEY=VALUE", help="Override a key, such as timing.seconds=1. Repeatable."
)
only = click.option(
    "--only",
    multiple=True,
    metavar="EXPERIMENT",
    help="Keep only this experiment (a name or a glob). Repeatable; the first one left is the baseline.",
)
launcher = click.option(
    "--launcher",
    type=click.Choice(get_args(Launcher.model_fields["name"].annotation), case_sensitive=False),
    help="Where workers run. Default: the spec's, else auto.",
)
results = click.option(
    "--results", type=FOLDER, default="results", show_default=True, help="The folder for reports and the leaderboard."
)
output = click.option("--output", "-o", type=FILE, help="Write here, not to stdout.")
refresh = click.option("--refresh", is_flag=True, help="Ask the Hub for newer commits of a cached model or dataset.")
strict = click.option("--strict", is_flag=True, help="Fail a gate whose outcome is unclear.")
junit = click.option("--junit", type=FILE, help="Write the gates' checks as JUnit XML.")
tags = click.option(
    "--tag", "tags", multiple=True, metavar="KEY=VALUE", help="Record this in every report. Repeatable."
)
anonymous = click.option(
    "--anonymous", is_flag=True, help="Leave out the names of hosts, and all of a path but its end."
)
