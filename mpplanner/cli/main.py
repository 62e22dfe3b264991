"""The entry point. Commands import what they need when they run, so that `--help` is quick."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

import mpplanner
from mpplanner._util import cautions
from mpplanner._util.torchrun import is_follower
from mpplanner.cli import diagnose, profile, search, size, sweep, targets, terminal
from mpplanner.cli.terminal import (
    BAD_INPUT,
    DOES_NOT_FIT,
    FAILED,
    INTERRUPTED,
    DoesNotFit,
    print_json,
    warn,
)
from mpplanner.errors import (
    FailedCheckError,
    InfeasibleBudgetError,
    MPPlannerError,
    UndecidedError,
    first_line,
)

app = typer.Typer(
    help="Fit a trained neural network onto an edge chip.",
    epilog="Exit status: 0 done or fits, 1 does not fit, is damaged or grew, 2 bad input, "
    "3 any other failure.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(size.size)
app.command()(search.search)
app.command()(sweep.sweep)
app.command()(profile.profile)
app.command()(diagnose.diagnose)
app.command()(targets.targets)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mpplanner {mpplanner.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the options that precede a command from this signature."""


def _show_warning(message: Warning | str, *origin: object, **named: object) -> None:
    cautions.record(str(message))  # the model's own code, or a library, may have raised it
    warn(f"Warning: {message}")


@cautions.recording()
def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    terminal.escape_what_cannot_be_encoded()
    wants_json = "--json" in arguments and not {"--help", "--version"} & set(arguments)
    with terminal.json_only() if wants_json else contextlib.nullcontext():
        try:
            _run(arguments)
        except Exception as error:
            warn(traceback.format_exc())
            _end(FAILED, "failed", f"mpplanner failed ({first_line(error)}). Report this as a bug.")


def _one_output_each(arguments: list[str]) -> list[str]:
    """Typer takes one value per flag. The names end at the next flag, or at a file."""
    written: list[str] = []
    for word in arguments:
        if written[-2:-1] == ["--outputs"] and not word.startswith("-") and not _is_file(word):
            written.append("--outputs")
        written.append(word)
    return written


def _is_file(word: str) -> bool:
    return os.path.isfile(word) or os.path.isfile(word.rpartition(":")[0])


def _run(arguments: list[str]) -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(_one_output_each(arguments), prog_name="mpplanner")
    except DoesNotFit:
        sys.exit(DOES_NOT_FIT)
    except SystemExit as stop:
        _exited(stop)
    except (OSError, MemoryError) as error:
        reason = f"{first_line(error)}. Check the paths, the free disk space and the memory."
        _end(BAD_INPUT, "bad_input", reason)
    except UndecidedError as error:
        _end(DOES_NOT_FIT, "unknown", str(error), "Verdict: unknown. ")
    except InfeasibleBudgetError as error:
        details = {"minimum": error.minimum and error.minimum.to_dict(), "culprits": error.culprits}
        details["status"] = "infeasible"
        _end(DOES_NOT_FIT, "infeasible", str(error), "Does not fit: ", _notes(error), **details)
    except FailedCheckError as error:
        _end(FAILED, "failed", str(error))
    except MPPlannerError as error:
        _end(BAD_INPUT, "bad_input", str(error), notes=_notes(error))


def _exited(stop: SystemExit) -> NoReturn:
    """Typer exits while it handles the cause, which it has told. A model's code may exit too."""
    cause = stop.__context__
    if isinstance(cause, typer.Exit):
        if stop.code == INTERRUPTED:
            _end(INTERRUPTED, "interrupted", "The run was interrupted.", None)
        raise stop
    if stop.code == BAD_INPUT and (message := getattr(cause, "format_message", None)):
        _end(BAD_INPUT, "bad_input", message(), None)
    if isinstance(stop.code, str):
        _end(FAILED, "failed", stop.code)
    if cause is not None:  # such as a closed pipe or an EOFError
        _end(FAILED, "failed", f"The run was cut short ({first_line(cause)}).", None)
    reason = f"The model's own code ended the process, with the status {stop.code or 0}."
    _end(FAILED if stop.code in (None, 0, DOES_NOT_FIT) else int(stop.code or 0), "failed", reason)


def _notes(error: Exception) -> Sequence[str]:
    return getattr(error, "__notes__", ())


def _end(
    exit_status: int,
    verdict: str,
    reason: str,
    prefix: str | None = "Error: ",
    notes: Sequence[str] = (),
    **details: Any,
) -> NoReturn:
    """End a command that has no result. Without a `prefix`, the reason was shown already."""
    for line in () if prefix is None else (prefix + reason, *notes):
        warn(line)
    if terminal.owes_json() and not is_follower():
        print_json(
            {"verdict": verdict, "reason": reason, **details, "notes": notes, "warnings": []}
        )
    sys.exit(exit_status)
