"""One property, in every state of one solved model."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from mdpkit.core.names import describe_value
from mdpkit.core.types import Ints, Mask
from mdpkit.language import program as core
from mdpkit.language.running.rows import Rows
from mdpkit.language.running.values import column, to_python
from mdpkit.verification.evaluation import Evaluator, Result
from mdpkit.verification.intervals import Interval, around
from mdpkit.verification.queries import STATE
from mdpkit.verification.report import Refuted, Tally
from mdpkit.verification.solved import Solved

_BATCH = 1 << 14


def check_property(claim: core.Property, solved: Solved) -> Tally:
    """Count the cases, or raise `Refuted` for the first state in which it is surely false."""
    by_state = _reads_state((claim.guard, claim.test), set(solved.world.space.variables))
    count, tally = solved.rows.size if by_state else 1, Tally(claim.name)
    for first in range(0, count, _BATCH):
        states = np.arange(first, min(first + _BATCH, count))
        holds, exercised, skipped = _judge(claim, Evaluator(solved, len(states)), states)
        if (refuted := states[exercised & ~holds.upper]).size:
            raise _refutation(claim, solved, int(refuted[0]), by_state)
        undecided = exercised & ~holds.lower
        tally += Tally(claim.name, int(exercised.sum()), int(undecided.sum()), int(skipped.sum()))
    return tally


def _judge(claim: core.Property, evaluator: Evaluator, states: Ints) -> tuple[Interval, Mask, Mask]:
    """By state: the claim's truth, whether it counts, and whether it was skipped."""
    solved = evaluator.solved
    rows = solved.rows.take(states).bind({STATE: states}).renumbered()
    holds = Interval(np.ones(rows.size, bool), np.ones(rows.size, bool))
    with solved.world.running(solved.keys[states]):
        guard = evaluator.condition(claim.guard, rows) if claim.guard else holds
        evaluator.skipped |= guard.lower != guard.upper
        applies = guard.lower & ~evaluator.skipped
        if applies.any():
            found = evaluator.condition(claim.test, rows.where(applies))
            holds.lower[applies], holds.upper[applies] = found.lower, found.upper
    return holds, applies & ~evaluator.skipped, evaluator.skipped


def _reads_state(node: Any, variables: set[str]) -> bool:
    if isinstance(node, core.Slot):
        return node.name in variables
    if isinstance(node, core.Query) and node.term != "start_value":
        return True
    if isinstance(node, core.Function):
        return not variables.isdisjoint(node.reads)
    return isinstance(node, tuple) and any(_reads_state(part, variables) for part in node)


def _refutation(claim: core.Property, solved: Solved, state: int, by_state: bool) -> Refuted:
    witness = _Witness(solved)
    _judge(claim._replace(guard=None), witness, np.array([state]))
    where = [f"in state {solved.mdp.names.describe(state)}"] * by_state
    finding = claim.test.at.finding(f'"{claim.name}" is false', *where, *witness.notes())
    return Refuted(finding, solved.mdp.state(state) if by_state else None, witness.sides)


class _Witness(Evaluator):
    """It evaluates a claim in one state, and keeps the value of each side that it compares."""

    def __init__(self, solved: Solved) -> None:
        super().__init__(solved, 1)
        self.sides: dict[str, Any] = {}
        self._locals: list[str] = []
        self._best: list[str] = []

    def notes(self) -> list[str]:
        shown = {text: _shown(side) for text, side in self.sides.items()}
        return [
            *(f"`{text}` is {side}" for text, side in shown.items() if text != side),
            *self._best,
        ]

    def compare(self, node: core.Apply, sides: list[Result], rows: Rows) -> Interval:
        result = super().compare(node, sides, rows)
        row = self._culprit(result, rows)
        for argument, side in zip(node.arguments, sides, strict=True):
            self._keep(argument.at.text, side, row)
        return result

    def value(self, node: core.Expression, rows: Rows) -> Result:
        result = super().value(node, rows)
        if isinstance(node, core.Query) and node.term == "optimal":
            self._keep(node.at.text, result, self._culprit(result, rows))
            best = self.solved.solution.best_actions(int(rows[STATE][0]))
            self._best = [f"best here: {', '.join(best[:8])}{', ...' * (len(best) > 8)}"]
        return result

    def _culprit(self, holds: Interval, rows: Rows) -> int:
        """Among the items of a generator, the first that fails; its variables are kept too."""
        row = int(np.argmin(column(holds.upper, rows.size)))
        for slot in self._locals:
            with suppress(KeyError):
                self._keep(slot.partition("#")[0], rows[slot], row)
        return row

    def _bind(self, rows: Rows, results: dict[str, Result]) -> Rows:
        self._locals += [slot for slot, each in results.items() if not isinstance(each, Interval)]
        return super()._bind(rows, results)

    def _keep(self, text: str, side: Result, row: int) -> None:
        box = around(side).take(row)
        value = to_python(box.upper, 1, self.solved.world.program.symbols)[0]
        is_real = isinstance(value, float)
        self.sides[" ".join(text.split())] = (
            _shortest(float(box.lower), value) if is_real else value
        )


def _shortest(lower: float, upper: float) -> float:
    """The number between these with the fewest digits, so that all digits shown are right."""
    middle = lower / 2 + upper / 2
    rounded = (0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 18)))
    return next((number for number in rounded if lower <= number <= upper), middle)


def _shown(side: Any) -> str:
    return describe_value(side).removesuffix(".0")
