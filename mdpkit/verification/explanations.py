"""This module explains why a property is false or undecided: the state, a path, and the sides."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Context
from fractions import Fraction
from typing import Any

import numpy as np

from mdpkit.core.names import describe_value
from mdpkit.core.types import Ints
from mdpkit.errors import Diagnostic, counted, listed
from mdpkit.language import program as core
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.values import to_python
from mdpkit.verification import queries
from mdpkit.verification.evaluation import MISSING, TRUE, Evaluator, Operand
from mdpkit.verification.exact.claims import ExactClaims
from mdpkit.verification.intervals import COMPARISONS, Arithmetic, Interval, as_interval
from mdpkit.verification.properties import Cases
from mdpkit.verification.report import Evidence, Tally
from mdpkit.verification.solved import SolvedModel

_RESTATE_CLAIM = (
    "if a tie will do, compare with `<=`, `>=` or `==`; "
    "if not, state the gap that you mean, as in `a >= b + 0.001`"
)
_RESTATE_GUARD = (
    "keep the `when` clear of ties, as in `value >= 5.001`, or let the claim hold at a tie too"
)


def refutation(cases: Cases, exact: ExactClaims) -> Evidence:
    """Return the counter-example that is nearest to the start."""
    claim, state = cases.claim, cases.nearest(cases.refuted)
    if cases.settled[state]:
        sides, remarks = _exact_sides(*exact.last)
    else:
        sides, remarks = _SideRecorder(cases.solved).observe(claim.test, state)
    finding = claim.test.at.finding(f'"{claim.name}" is false', *remarks)
    return _evidence(cases, state, sides, finding)


def open_case(cases: Cases) -> Evidence:
    """Return the undecided case that is nearest to the start."""
    claim, state = cases.claim, cases.nearest(cases.undecided)
    node, message, hint = claim.test, "the error bounds cannot settle {}", _RESTATE_CLAIM
    if claim.guard and cases.guard.lower[state] != TRUE:
        message = "the error bounds leave the `when` of {} open, where the claim may be false"
        node, hint = claim.guard, _RESTATE_GUARD
    sides, remarks = _SideRecorder(cases.solved).observe(node, state)
    finding = node.at.finding(message.format(f'"{claim.name}"'), *remarks, help=hint)
    return _evidence(cases, state, sides, finding)


def vacuity(claim: core.Property, tally: Tally) -> Evidence:
    """Return why no case has exercised a property."""
    node, note, hint = claim.test, "no setting could be checked", None
    if tally.skipped:
        note = f"{counted(tally.skipped, 'case')} skipped for want of a state, action or setting"
        hint = "ask only about states, actions and parameters that the model has"
    elif claim.guard:
        node, note = claim.guard, "its `when` holds in no case that was tried"
        hint = "widen the `when` or the ranges of the parameters, or remove the property"
    return Evidence(node.at.finding(f'"{claim.name}" was never exercised', note, help=hint))


def _evidence(cases: Cases, state: int, sides: dict[str, Any], finding: Diagnostic) -> Evidence:
    mdp, where, way = cases.solved.mdp, [], None
    if cases.by_state:
        where = [f"in state {mdp.names.describe(state)}"]
        if (path := cases.solved.paths.to(state)) is None:
            where.append("the start does not lead there; `when reachable` leaves such states out")
        else:
            way = path.describe(mdp.state, mdp.names.label)
            where += [f"reached by: {way}"] * bool(path.pairs)
    shown = {text: describe_value(s, quote=True).removesuffix(".0") for text, s in sides.items()}
    values = (f"`{text}` is {side}" for text, side in shown.items() if text != side)
    notes = (*where, *values, *finding.notes)
    finding = Diagnostic(finding.message, finding.span, notes, finding.help)
    return Evidence(finding, mdp.state(state) if cases.by_state else None, sides, way)


def _sides_of(node: core.Expression) -> tuple[core.Expression, ...]:
    """Return the sides of a comparison that the model's text has; `at("G")` only lowers to one."""
    is_comparison = isinstance(node, core.Apply) and node.function in COMPARISONS
    arguments = node.arguments if isinstance(node, core.Apply) and is_comparison else ()
    return () if any(argument.at == node.at for argument in arguments) else arguments


def _text(node: core.Expression) -> str:
    return " ".join(node.at.text.split())


def _exact_sides(
    node: core.Expression, slots: dict[str, Any], arguments: list[Any], holds: Any
) -> tuple[dict[str, Any], list[str]]:
    """Return the values that exact arithmetic compared, by their text, and a note on their gap."""
    compared = arguments if _sides_of(node) else []
    values = dict(zip(map(_text, _sides_of(node)), compared, strict=True)) or {_text(node): holds}
    items = {slot.partition("#")[0]: value for slot, value in slots.items() if "#" in slot}
    remark = "exact arithmetic settles this"
    if len(compared) == 2 and all(isinstance(side, int | Fraction) for side in compared):
        gap = abs(Fraction(compared[0] - compared[1]))
        digits = Context(prec=3).divide(gap.numerator, gap.denominator).normalize()
        remark = f"in exact arithmetic, the sides {f'differ by {digits:g}' if gap else 'are equal'}"
    return {text: _as_float(value) for text, value in (items | values).items()}, [remark]


def _as_float(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_float, value))
    return float(value) if isinstance(value, Fraction) else value


class _SideRecorder(Evaluator):
    """An evaluator for one state, which records the value of each side that it compares."""

    def __init__(self, solved: SolvedModel) -> None:
        super().__init__(solved, Arithmetic())
        self._sides: dict[str, Any] = {}
        self._best: list[str] = []

    def observe(self, node: core.Expression, state: int) -> tuple[dict[str, Any], list[str]]:
        """Return the value of each side by its text, and notes on the best actions."""
        world = self.solved.world
        with world.running():
            row = world.rows(self.solved.keys[state : state + 1])
            self.condition(node, row.bind({queries.STATE: np.array([state])}))
        return self._sides, self._best

    def compare(self, node: core.Apply, sides: list[Operand], rows: Rows) -> Interval:
        result = super().compare(node, sides, rows)
        if self._is_one_case(rows):
            for part, side in list(zip(_sides_of(node), sides, strict=False)) or [(node, result)]:
                self._keep(_text(part), side)
        return result

    def _query(self, node: core.Query, rows: Rows) -> Interval:
        result = super()._query(node, rows)
        if node.term in queries.BOOL_TERMS and self._is_one_case(rows):
            self._keep(_text(node), result)
            if node.term == "optimal":
                self._best = list(self._best_actions(node, rows))
        return result

    def _items(self, node: core.Apply, rows: Rows) -> tuple[Rows, Ints, Interval, Interval]:
        """Record one item of a generator: the first that decides it, or else one that is open."""
        before = dict(self._sides), self._best
        inner, _, selected, cases = found = super()._items(node, rows)
        self._sides, self._best = before
        (generator,) = node.arguments
        if rows.size == 1 and inner.size and isinstance(generator, core.Comprehension):
            ranks = np.where(cases.lower == MISSING, np.inf, cases.lower + cases.upper)
            chosen = np.argmin(ranks, keepdims=True)
            item = inner.take(chosen)
            for slot, _, _ in generator.clauses:
                value = Interval(*item[slot]) if slot in self._uncertain else item[slot]
                self._keep(slot.partition("#")[0], value)
            self.given(selected.take(chosen), generator.item, item)
        return found

    def _best_actions(self, node: core.Query, row: Rows) -> Iterator[str]:
        _, changes = self._operands(node, row)
        for other, _, (state,) in queries.subjects(self.solved, node, changes, row):
            place = f"in {other.mdp.names.describe(state)}" if node.changes else "here"
            yield f"best {place}: {listed(other.solution.best_actions(int(state)))}"

    def _is_one_case(self, rows: Rows) -> bool:
        """Return whether there is a single row, in which nothing is missing."""
        return rows.size == 1 and not self._no_result[rows[ORIGIN]].any()

    def _keep(self, text: str, side: Operand) -> None:
        box = as_interval(side).take(0)
        value = to_python(box.upper, 1, self.solved.world.program.symbols)[0]
        is_real = isinstance(value, float)
        self._sides[text] = _shortest(float(box.lower), value) if is_real else value


def _shortest(lower: float, upper: float) -> float:
    """Return the number between these with the fewest digits, so that all digits are right."""
    middle = lower / 2 + upper / 2
    rounded = (0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 18)))
    return next((number for number in rounded if lower <= number <= upper), middle)
