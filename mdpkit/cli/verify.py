"""`mdpkit verify`: a model's properties and the Bellman invariants, over its parameters' ranges."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from mdpkit.cli import options
from mdpkit.cli.terminal import aligned, show, show_json

if TYPE_CHECKING:
    from mdpkit.verification import Failure, Report, Tally

Examples = Annotated[
    int, typer.Option(help="How many settings to draw, after the defaults and the corners.")
]


def verify(
    model: options.Model,
    settings: options.Settings = None,
    objective: options.ObjectiveText = None,
    examples: Examples = 100,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Check the model's properties over the ranges of its parameters. --set pins a parameter."""
    from mdpkit import verification

    report = verification.verify(
        model,
        examples=examples,
        seed=seed,
        params=options.parameters(settings),
        objective=objective,
    )
    if json:
        show_json(_fields(report))
    else:
        show(aligned([[line] for line in str(report).split("\n")]))
    raise typer.Exit(0 if report.ok else 1)


def _fields(report: Report) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "failures": [_failure_fields(failure) for failure in report.failures],
        "properties": [_tally_fields(tally) for tally in report.properties],
        "invariants": [_tally_fields(tally) for tally in report.invariants],
        **{name: getattr(report, name) for name in ("settings", "exhaustive", "ranges", "fixed")},
        "unchecked": report.unchecked,
    }


def _tally_fields(tally: Tally) -> dict[str, Any]:
    names = "name", "status", "exercised", "undecided", "skipped"
    return {name: getattr(tally, name) for name in names}


def _failure_fields(failure: Failure) -> dict[str, Any]:
    names = "name", "params", "state", "sides", "command"
    return {**{name: getattr(failure, name) for name in names}, "message": str(failure)}
