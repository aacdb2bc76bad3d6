"""Compiling again where only the rewards have changed: the states and transitions are kept.

A backward slice finds the parameters on which those depend. The steps then run once more, from the
known states, and only as far as the last statement outside that slice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.core.types import Floats
from mdpkit.errors import MdpError
from mdpkit.language import program as core
from mdpkit.language.evaluation.budget import TooLarge
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.afterstates import AfterstateExpander
from mdpkit.language.exploration.compiler import Compiled, compile_dynamics, with_rewards
from mdpkit.language.exploration.factoring import Factored
from mdpkit.language.exploration.pieces import FlatExpander
from mdpkit.language.exploration.starts import StartDistribution
from mdpkit.language.lowering.liveness import reads, statements_in

_Earned = tuple[Floats, Floats | None, tuple[Floats, ...]]
"""By pair: the rewards, their errors and the tallies."""


class Recompiler:
    """`compile_dynamics` for one program and one objective, which remembers its last result.

    A pickled copy has forgotten it.
    """

    def __init__(self) -> None:
        self._last: tuple[World, Compiled] | None = None
        self._slice: _Slice | None = None

    def __reduce__(self) -> tuple[type[Recompiler], tuple[()]]:
        return Recompiler, ()

    def __call__(
        self,
        worlds: Sequence[World],
        starts: Sequence[StartDistribution],
        objective: core.Objective,
        ledger: Ledger,
        ends_at_target: bool,
    ) -> list[Compiled]:
        found = []
        # The whole compilation then says what is wrong.
        with suppress(MdpError, TooLarge):
            found = self._with_new_rewards(worlds[0], objective, ledger)
        found = found or compile_dynamics(worlds, starts, objective, ledger, ends_at_target)
        self._last = (worlds[0], found[0]) if len(worlds) == 1 else None
        return found

    def _with_new_rewards(
        self, world: World, objective: core.Objective, ledger: Ledger
    ) -> list[Compiled]:
        """Forget the last result, and return it for `world` if its transitions still hold."""
        last, self._last = self._last, None
        if last is None:
            return []
        self._slice = part = self._slice or _Slice(world.program, objective)
        if any(_setting(world, name) != _setting(last[0], name) for name in part.parameters):
            return []
        earn = _staged_rewards if last[1].has_stages else _flat_rewards
        if earned := earn(World(part.earning, world.given), last[1], ledger):
            return [with_rewards(last[1], world, *earned, -1.0 if objective.minimize else 1.0)]
        return []


def _flat_rewards(world: World, known: Compiled, ledger: Ledger) -> _Earned | None:
    pieces, faults = zip(*FlatExpander(world, known.tests, ledger).expand(known.keys), strict=True)
    if any(faults):
        return None
    errors = None
    if any(piece.errors is not None for piece in pieces):
        errors = np.concatenate([0 * p.rewards if p.errors is None else p.errors for p in pieces])
    rewards, *tallies = np.concatenate([(p.rewards, *p.tallies) for p in pieces], axis=1)
    return rewards, errors, tuple(tallies)


def _staged_rewards(world: World, known: Compiled, ledger: Ledger) -> _Earned | None:
    model = Factored(AfterstateExpander(world, known.tests, ledger), known.keys)
    if model.faults_in(known.keys):
        return None
    return model.rewards, model.add_expected_amounts(), model.tallies


def reward_parameters(program: core.Program) -> frozenset[str]:
    """Return the parameters on which no state, action or probability depends."""
    return frozenset(program.parameters) - _Slice(program, program.objective).parameters


def _setting(world: World, name: str) -> str | None:
    """An integer differs from the real that equals it."""
    return repr(world.python(world.given[name])) if name in world.given else None


class _Slice:
    """`parameters` are those that the states, the actions or the probabilities depend on."""

    def __init__(self, program: core.Program, objective: core.Objective | None) -> None:
        self._program = program
        target = objective and objective.arguments.get("condition")
        parts: list[Any] = [program.variables, program.start, program.terminal, target]
        self._slots = [_closure(action.step) for action in program.actions]
        for action, slots in zip(program.actions, self._slots, strict=True):
            dynamics = _dynamics(action.step.certain + action.step.random, slots)
            parts += action.choices, action.guard, action.shown, *dynamics
        found = core.constants_in(parts)
        self.parameters = {name for name, own in program.parameters.items() if own[0] in found}

    @cached_property
    def earning(self) -> core.Program:
        """The program whose steps stop after the last statement that is outside the slice."""
        actions = []
        for action, slots in zip(self._program.actions, self._slots, strict=True):
            random = list(action.step.random)
            while random and all(_is_within(each, slots) for each in statements_in(random[-1:])):
                random.pop()
            step = action.step._replace(random=(*random, core.Stop(action.step.at)))
            actions.append(action._replace(step=step))
        return self._program._replace(actions=tuple(actions))


def _closure(step: core.Step) -> frozenset[str]:
    """Return the slots that the next state depends on, wherever in the step they are assigned."""
    slots = step.writes
    while (more := slots | reads(*_dynamics(step.certain + step.random, slots))) != slots:
        slots = more
    return slots


def _is_within(statement: core.Statement, slots: Set[str]) -> bool:
    return isinstance(statement, core.Merge) or bool(list(_dynamics((statement,), slots)))


def _dynamics(block: core.Block, slots: Set[str]) -> Iterator[core.Expression | None]:
    """Yield the expressions that bear on `slots`, on the probabilities or on a requirement."""
    for statement in block:
        match statement:
            case core.Assign(_, slot, value) if slot in slots:
                yield value
            case core.Draw(_, _, _, arguments):
                yield from arguments
            case core.Require(_, test, _, values):
                yield from (test, *values)
            case core.Stop():
                yield None
            case core.While(_, test, body):
                yield from (test, *_dynamics(body, slots))
            case core.If(_, arms) | core.Chance(_, arms):
                inner = [each for arm in arms for each in _dynamics(arm.body, slots)]
                if inner or isinstance(statement, core.Chance):
                    yield from (*inner, *(arm.head for arm in arms))
