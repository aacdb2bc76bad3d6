"""`mdpkit verify` checks a model's properties over the ranges of its parameters."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

import mdpkit
from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json
from mdpkit.errors import printable

if TYPE_CHECKING:
    from mdpkit.verification import Report


@options.model_command
@click.option(
    "--examples", default=100, help="How many settings to draw, after the defaults and the corners."
)
@options.seed
@options.json
def verify(model: str, json: bool, **search: Any) -> None:
    """Check the model's properties over its parameters' ranges. --set pins a parameter.

    The exit status is 1 if a property failed, and else 3 if one is undecided.
    """
    report = mdpkit.verify(model, **search)
    if json:
        show_json(_fields(report))
    else:
        show("\n".join(map(printable, str(report).split("\n"))))
    sys.exit(1 if report.failures else 3 if report.undecided else 0)


def _fields(report: Report) -> dict[str, Any]:
    def named(subject: object, *names: str) -> dict[str, Any]:
        return {name: getattr(subject, name) for name in names}

    evidence = "name", "params", "state", "path", "sides", "command"
    counts = "name", "status", "exercised", "tied", "undecided", "skipped"
    return {
        "ok": report.ok,
        "failures": [named(each, *evidence) | {"message": str(each)} for each in report.failures],
        "undecided": [named(each, *evidence) | {"message": str(each)} for each in report.undecided],
        "properties": [named(tally, *counts) for tally in report.properties],
        "invariants": [named(tally, *counts) for tally in report.invariants],
        **named(report, "settings", "exhaustive", "ranges", "fixed", "unchecked"),
    }
