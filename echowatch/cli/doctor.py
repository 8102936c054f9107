"""`echowatch doctor`."""

from pathlib import Path

import typer

from echowatch.cli.console import print_table
from echowatch.cli.options import BackendOption, HomeOption
from echowatch.settings.home import Home


def doctor(home_folder: HomeOption = Path(), backend: BackendOption = None) -> None:
    """Check that this box is fit to run the daemon. Contacts no server. The exit status is 1 if a check fails."""
    from echowatch.jobs.doctor import run_checks
    from echowatch.streams.stream_settings import FAIL

    checks = list(run_checks(Home(home_folder), backend))
    print_table(("result", "check", "detail"), checks)
    raise typer.Exit(any(check.result == FAIL for check in checks))
