"""The `runner` command. A subcommand's module is imported only when it runs, which keeps `--help` quick."""

import sys
from importlib import import_module

import click

from runner import __version__
from runner.cli.output import echo
from runner.cli.signals import interruptible
from runner.core.errors import UserError, explain_os_error
from runner.core.paths import bundled

EXIT_FAILED, EXIT_USAGE, EXIT_GATE, EXIT_INTERRUPTED = 1, 2, 3, 130

# Each is a module of this package that defines `command`.
COMMANDS = {
    "run": "Run specs, and compare their experiments.",
    "check": "Validate specs, and list their experiments.",
    "leaderboard": "Merge reports into a leaderboard.",
    "tune": "Find the fastest way to run a model within a quality budget.",
    "export": "Write a measured model into a folder that runs by itself.",
    "verify": "Check an exported folder, and replay its examples.",
    "submit": "Run specs on a Slurm cluster.",
    "compare": "Check for regressions against a commit, or an earlier run.",
    "explain": "Say where the time of a run's experiments goes.",
    "push": "Copy reports to a Hub dataset, or any fsspec URL.",
    "init": "Write a starter spec for a model.",
    "schema": "Print the JSON Schema of specs, for editors.",
    "doctor": "Check this machine, and say how to mend each fault.",
    "images": "Build and list container images.",
    "cache": "List and prune cached artifacts.",
    "trace": "Convert, inspect, record and publish operator traces.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"\nThe manual starts at {bundled('README.md')}\n")  # Unwrapped, so that it can be copied.

    def invoke(self, ctx: click.Context) -> object:
        try:
            with interruptible():
                return super().invoke(ctx)
        except UserError as error:
            echo(f"error: {error}", err=True)
            sys.exit(EXIT_USAGE)
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:
            echo(f"error: {explain_os_error(error)}", err=True)
            sys.exit(EXIT_FAILED)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            sys.exit(EXIT_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="evenbench")
def main() -> None:
    """Find which way of running a model to ship: what it gains, what it costs in quality, and how sure that is."""
