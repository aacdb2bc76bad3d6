"""A program's objective, with its expressions evaluated in the model's states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mdpkit.core import objectives
from mdpkit.core.types import Mask
from mdpkit.language import program as core
from mdpkit.language.running.arithmetic import natural, number, truth
from mdpkit.language.running.evaluate import evaluate_as
from mdpkit.language.running.faults import require
from mdpkit.language.running.space import Keys
from mdpkit.language.running.values import Value
from mdpkit.language.running.world import World


def check_objective(world: World, objective: core.Objective) -> dict[str, Any]:
    """The arguments that do not depend on the state."""
    checks = {"discount": _discount, "n": _horizon}
    given = objective.arguments
    return {
        name: world.value(given[name], check) for name, check in checks.items() if name in given
    }


def objective_of(
    world: World, objective: core.Objective, keys: Keys, terminal: Mask
) -> objectives.Objective:
    """`keys` leaves out `end`, and so may be one shorter than `terminal`."""
    arguments, given = check_objective(world, objective), objective.arguments
    if "final" in given:
        states = np.flatnonzero(~terminal)
        arguments["final"] = np.zeros(len(terminal))
        arguments["final"][states] = _by_state(world, given["final"], number, keys[states])
    if "condition" in given:
        arguments["target"] = np.zeros(len(terminal), bool)
        arguments["target"][: len(keys)] = _by_state(world, given["condition"], truth, keys)
    kind: type[objectives.Objective] = getattr(objectives, objective.kind.title())
    return kind(**arguments, minimize=objective.minimize)


def _by_state(
    world: World, node: core.Expression, check: Callable[[Value], Value], keys: Keys
) -> Any:
    return world.over(keys, lambda rows: evaluate_as(check, node, rows))


def _discount(value: Value) -> float:
    discount = number(value)
    require(0 <= discount <= 1, "the discount must be between 0 and 1, but this is {}", value)
    return float(discount)


def _horizon(value: Value) -> int:
    return int(natural(value, "the horizon"))
