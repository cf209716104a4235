"""The arguments that several commands share."""

import click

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
