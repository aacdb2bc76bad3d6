"""One property, in every state of one solved model."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from mdpkit.core.names import describe_value
from mdpkit.core.types import Mask
from mdpkit.errors import listed
from mdpkit.language import program as core
from mdpkit.language.running.faults import Fault
from mdpkit.language.running.rows import Rows
from mdpkit.language.running.values import column, to_python
from mdpkit.verification.evaluation import Evaluator, Result
from mdpkit.verification.intervals import Interval, around
from mdpkit.verification.queries import STATE
from mdpkit.verification.report import Refuted, Tally
from mdpkit.verification.solved import Solved


def check_property(claim: core.Property, solved: Solved) -> Tally:
    """Count the cases, or raise `Refuted` for the first state in which it is surely false."""
    by_state = _reads_state((claim.guard, claim.test), set(solved.world.space.variables))

    def check(rows: Rows, part: slice) -> Tally:
        rows = rows.bind({STATE: part.start + np.arange(rows.size)})
        evaluator, applies = Evaluator(solved, rows.size), np.ones(rows.size, bool)
        if claim.guard:
            guard = _truth(claim.guard, evaluator, rows, applies)
            evaluator.skipped |= guard.lower != guard.upper
            applies = guard.lower
        holds = _truth(claim.test, evaluator, rows, applies)
        exercised = applies & ~evaluator.skipped
        if (refuted := np.flatnonzero(exercised & ~holds.upper)).size:
            raise _refutation(claim, solved, rows.take(refuted[:1]).renumbered(), by_state)
        undecided, skipped = exercised & ~holds.lower, evaluator.skipped
        return Tally(claim.name, int(exercised.sum()), int(undecided.sum()), int(skipped.sum()))

    keys = solved.keys if by_state else solved.keys[:1]
    return sum(solved.world.in_batches(keys, check), Tally(claim.name))


def _truth(node: core.Expression, evaluator: Evaluator, rows: Rows, needed: Mask) -> Interval:
    """By row; false where it is not needed. A fault in a case that is skipped is no fault."""
    holds = Interval(np.zeros(rows.size, bool), np.zeros(rows.size, bool))
    if (needed := needed & ~evaluator.skipped).any():
        try:
            found = evaluator.condition(node, rows.where(needed))
        except Fault as fault:
            if not evaluator.skipped[fault.rows].any():
                raise
            return _truth(node, evaluator, rows, needed)
        holds.lower[needed], holds.upper[needed] = found.lower, found.upper
    return holds


def _reads_state(node: Any, variables: set[str]) -> bool:
    if isinstance(node, core.Slot):
        return node.name in variables
    if isinstance(node, core.Query) and node.term != "start_value":
        return True
    if isinstance(node, core.Function):
        return not variables.isdisjoint(node.reads)
    return isinstance(node, tuple) and any(_reads_state(part, variables) for part in node)


def _refutation(claim: core.Property, solved: Solved, row: Rows, by_state: bool) -> Refuted:
    witness, state = _Witness(solved), int(row[STATE][0])
    witness.condition(claim.test, row)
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
        return [f"`{text}` is {side}" for text, side in shown.items() if text != side] + self._best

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
            self._best = [f"best here: {listed(best)}"]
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
        if isinstance(value, float):
            value = _shortest(float(box.lower), value)
        self.sides[" ".join(text.split())] = value


def _shortest(lower: float, upper: float) -> float:
    """The number between these with the fewest digits, so that all digits shown are right."""
    middle = lower / 2 + upper / 2
    rounded = (0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 18)))
    return next((number for number in rounded if lower <= number <= upper), middle)


def _shown(side: Any) -> str:
    return describe_value(side, quote=True).removesuffix(".0")
