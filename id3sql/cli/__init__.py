"""The command line. Results go to stdout, and notes, progress and faults to stderr."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from id3sql.cli import evaluating, fitting, inspecting, predicting, showing, tuning
from id3sql.cli.console import prepare_console
from id3sql.cli.sources import without_passwords
from id3sql.cli.wording import in_flags
from id3sql.core.errors import Id3SqlError, interrupt_behind

_INTERRUPTED = 128 + signal.SIGINT
_TERMINATED = 128 + signal.SIGTERM
_PIPE_CLOSED = 141


@click.group(
    commands=[
        fitting.fit,
        fitting.forest,
        fitting.boost,
        tuning.tune,
        fitting.rank,
        predicting.predict,
        evaluating.evaluate,
        inspecting.effects,
        inspecting.drift,
        showing.show,
        showing.sql,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="id3sql", message="id3sql %(version)s")
def commands() -> None:
    """Decision trees grown by SQL, random forests and boosting: on a file, in a database or on Spark.

    Start with: id3sql fit data.csv --label LABEL
    """


def main() -> NoReturn:
    terminated = False

    def terminate(number: int, frame: object) -> NoReturn:
        """Stop as on Ctrl-C, which cancels Spark's jobs and removes temporary files."""
        nonlocal terminated
        terminated = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, terminate)
    status = run(sys.argv[1:])
    sys.exit(_TERMINATED if terminated else status)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    with prepare_console():
        try:
            _invoke(arguments)
            sys.stdout.flush()
        except click.ClickException as error:
            error.show()
            return error.exit_code
        except (KeyboardInterrupt, click.Abort):
            return _fail("Interrupted.", _INTERRUPTED)
        except BrokenPipeError:
            _discard_stdout()
            return _PIPE_CLOSED
        except Id3SqlError as error:
            return _fail(f"Error: {in_flags(str(error))}")
        except MemoryError:
            return _fail("Error: Out of memory. Set --memory-limit, or limit the tree with --max-depth.")
        except OSError as error:
            if error.filename is None:
                _discard_stdout()
            return _fail(f"Error: {error}")
        except Exception as error:
            if interrupt_behind(error):
                return _fail("Interrupted.", _INTERRUPTED)
            raise
    return 0


def _invoke(arguments: Sequence[str]) -> None:
    arguments, urls = without_passwords(arguments)
    try:
        with commands.make_context("id3sql", arguments or ["--help"], obj=urls) as context:
            commands.invoke(context)
    except click.exceptions.Exit:
        return  # Help or the version has been printed.


def _fail(message: str, status: int = 1) -> int:
    click.echo(message, err=True)
    return status


def _discard_stdout() -> None:
    """Python flushes stdout at exit, and would report the same failure again."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
