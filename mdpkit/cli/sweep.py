"""`mdpkit sweep` solves over a grid of parameters, and shows where the policy changes."""

from __future__ import annotations

import re
import sys
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mdpkit
from mdpkit import limits
from mdpkit.cli import options
from mdpkit.cli.terminal import INTERRUPTED, show, show_json, value_text
from mdpkit.display.alignment import aligned
from mdpkit.errors import Diagnostic, MdpError

if TYPE_CHECKING:
    from mdpkit.language import Model
    from mdpkit.sweeping import Point, Sweep

_DEFAULT_STEPS = 10
_RANGE = re.compile(r"(.+?)\.\.(.+?)(?::(.+))?")


@options.model_command
@click.option(
    "--over",
    multiple=True,
    required=True,
    metavar="NAME[=VALUES]",
    help="A parameter to sweep: rate=1,2,5 or size=2..9 or p=0..1:0.25, or its name alone for "
    "the range that the model declares. May repeat.",
)
@click.option("--policy", help="Evaluate this policy of the model, in place of the optimal one.")
@options.method
@options.tol
@options.scheduler
@options.csv
@options.plot
@options.json
def sweep(
    model: str,
    over: tuple[str, ...],
    scheduler: str | None,
    csv: Path | None,
    plot: Path | None,
    json: bool,
    **solving: Any,
) -> None:
    """Solve over a grid of parameters. Ctrl-C keeps the points that are finished."""
    from mdpkit.loading import read

    source = read(model)
    grid = dict(_axis(source, text) for text in over)
    if len(grid) < len(over):
        raise MdpError("--over names a parameter twice")
    with options.executor(scheduler) as executor:
        result = mdpkit.sweep(source, grid, executor=executor, **solving)
    solved = any(point.start_value is not None for point in result.points)
    if csv and result.points:
        mdpkit.formats.write_csv(csv, result.columns())
    if plot and solved:
        mdpkit.plot.save(mdpkit.plot.sweep(result), plot)
    if json:
        show_json({"interrupted": result.interrupted, "points": result.points})
    else:
        show(_report(result))
    if result.interrupted:
        sys.exit(INTERRUPTED)
    if lost := [point for point in result.points if point.is_lost]:
        message = f"the cluster lost {len(lost):,} of the {len(result.points):,} points"
        raise MdpError(Diagnostic(message, notes=(str(lost[0].error),)))
    if not solved:
        raise MdpError("no point of this sweep could be solved")


def _axis(model: Model, option: str) -> tuple[str, list[Any]]:
    """Return the parameter and the values that one `--over` gives."""
    from mdpkit.language import parse_constant

    name, equals, text = (part.strip() for part in option.partition("="))
    declared = next((each for each in model.parameters if each.name == name), None)
    origin = f"--over {name}"
    if declared is None:
        return name, []  # `sweep` says that there is no such parameter.
    if not equals and declared.kind == "bool":
        return name, [False, True]
    if not text:
        if equals or declared.range is None or declared.kind == "list":
            raise MdpError(Diagnostic(f"{origin} needs values", help=f"write {origin}=1,2,5"))
        return name, _range(origin, declared.kind == "integer", *declared.range)
    if "[" in text:
        return name, parse_constant(f"[{text}]", origin)
    values: list[Any] = []
    for item in text.split(","):
        if ends := _RANGE.fullmatch(item):
            numbers = [parse_constant(end, origin) for end in ends.groups() if end]
            values += _range(origin, declared.kind == "integer", *numbers)
        elif re.fullmatch(r"[-\d. ]+(:[-\d. ]+){1,2}", item):
            hint = f"write {origin}={item.replace(':', '..', 1)}, for LOW..HIGH or LOW..HIGH:STEP"
            raise MdpError(Diagnostic(f"{origin}: `{item}` is no range", help=hint))
        else:
            values.append(parse_constant(item, origin))
    return name, values


def _range(origin: str, is_whole: bool, *numbers: Any) -> list[Any]:
    """Return the values from low to high, both included, in exact decimal steps."""
    if not all(type(number) in (int, float) for number in numbers):
        raise MdpError(f"{origin}: a range and its step must be numbers")
    low, high, *given = (Fraction(str(number)) for number in numbers)
    is_whole = (is_whole or bool(given)) and all(isinstance(number, int) for number in numbers)
    step = given[0] if given else 1 if is_whole else (high - low) / _DEFAULT_STEPS or 1
    if step <= 0 or high < low:
        raise MdpError(f"{origin}: a range goes from low to high, in steps above 0")
    limits.POINTS.check(count := (high - low) // step + 1, "this sweep")
    return [(int if is_whole else float)(low + k * step) for k in range(count)]


def _report(result: Sweep) -> str:
    from mdpkit.core.names import describe_value

    amounts = result.amounts
    rows = [[*result.over, "start value", *amounts, "states", "start action", "policy"]]
    for point in result.points:
        numbers = [""] * (len(amounts) + 2)
        if point.start_value is not None:
            totals = (value_text(point.amounts[name]) if point.amounts else "" for name in amounts)
            numbers = [
                value_text(point.start_value, point.error_bound),
                *totals,
                f"{point.states:,}",
            ]
        outcome = f"failed: {point.error}" if point.error else _change(point)
        if point.breaks:
            outcome = f"breaks {', '.join(point.breaks)}; {outcome}".removesuffix("; ")
        words = point.start_action or "", outcome
        rows.append([*map(describe_value, point.params.values()), *numbers, *words])
    if not any(point.start_action for point in result.points):
        rows = [[*row[:-2], row[-1]] for row in rows]
    parts, count = [aligned(rows, ">" * (len(result.over) + len(amounts) + 2))], len(result.points)
    if failed := sum(point.error is not None for point in result.points):
        parts.append(f"{failed:,} of {count:,} points failed")
    if result.interrupted:
        parts.append(f"interrupted after {count:,} points")
    return "\n\n".join(parts)


def _change(point: Point) -> str:
    if not point.changed:
        return "" if point.changed is None else "same" + " actions" * point.is_randomized
    more = f", and {point.changed - 1:,} more" if point.changed > 1 else ""
    return f"{point.change}{more}"
