"""`verify`: solve the model under each setting, run the checks, and shrink what fails."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from mdpkit.core import progress
from mdpkit.core.arguments import whole_number
from mdpkit.core.names import describe_value
from mdpkit.errors import Diagnostic, LimitError, MdpError, SolveError
from mdpkit.loading import read
from mdpkit.testing.assertions import Violation
from mdpkit.testing.invariants import INVARIANTS, Invariant
from mdpkit.testing.solution_laws import has_no_limit
from mdpkit.verification.properties import check_property
from mdpkit.verification.ranges import Ranges, Setting, bounds
from mdpkit.verification.report import Failure, Refuted, Report, Tally, describe_setting
from mdpkit.verification.shrinking import shrink
from mdpkit.verification.solved import Solved

T = TypeVar("T")

_SOUNDNESS = "the model compiles and has values"

_COSTLY_TRANSITIONS = 20_000
"""Larger models get only the cheap invariants, since other methods may take far longer."""


def verify(
    model: str | os.PathLike[str],
    *,
    examples: int = 100,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
) -> Report:
    """Check a file's properties and the Bellman invariants over the ranges of its parameters.

    It tries the defaults, the corners and `examples` draws; or every setting, if those are no
    more. `params` pins parameters. A model that is faulty as it stands raises its error.
    """
    examples, seed = whole_number("examples", examples), whole_number("the seed", seed)
    run = _Run(model, params, objective, seed)
    ranges = run.ranges
    everything = ranges.everything(examples)
    others = ranges.corners() + ranges.draws(examples, seed) if everything is None else everything
    first = [ranges.defaults] if not others or ranges.is_assumed(ranges.defaults) else []
    settings = list({repr(setting): setting for setting in (*first, *others)}.values())
    for turn, setting in enumerate(settings):
        progress.report("verifying", turn / len(settings))
        with progress.listening(None) if len(settings) > 1 else nullcontext():
            run.visit(setting, turn)
    return Report(
        properties=tuple(check.tally for check in run.properties),
        invariants=tuple(c.tally for c in run.invariants if c.tally != Tally(c.tally.name)),
        soundness=run.soundness.tally,
        settings=len(settings),
        exhaustive=everything is not None,
        ranges={parameter.name: bounds(parameter) for parameter in ranges.free},
        fixed={parameter.name: parameter.default for parameter in ranges.fixed},
        unchecked=tuple(run.unchecked.values()),
    )


@dataclass
class _Check:
    """`run` counts the cases in a solved model, or raises `Refuted`."""

    tally: Tally
    run: Callable[[Solved], Tally]


class _Run:
    """The checks of one call. One that has failed is not run again."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        pinned: Mapping[str, Any] | None,
        objective: str | None,
        seed: int,
    ) -> None:
        self.model = read(path)
        self.model.objective(objective)
        self.ranges = Ranges(self.model, {} if pinned is None else pinned)
        self._path, self._pinned, self._objective, self._seed = path, pinned, objective, seed
        self.soundness = _Check(Tally(_SOUNDNESS), lambda _: Tally(_SOUNDNESS, 1))
        self.properties = [
            _Check(Tally(claim.name), partial(check_property, claim))
            for claim in self.model.properties
        ]
        self.invariants = [
            _Check(Tally(name), partial(_check_invariant, invariant, seed))
            for name, invariant in INVARIANTS.items()
        ]
        self.unchecked: dict[str, str] = {}

    def visit(self, setting: Setting, turn: int) -> None:
        solved = self._attempt(self.soundness, setting, partial(self._solve, setting))
        if solved is None:
            return
        for check in self.soundness, *self.properties, *self._due(solved, turn):
            if not check.tally.failure:
                tally = self._attempt(check, setting, partial(check.run, solved))
                check.tally += tally or Tally(check.tally.name)

    def _due(self, solved: Solved, turn: int) -> list[_Check]:
        """The first setting gets all invariants; each other, the cheap ones and one more."""
        pairs = zip(self.invariants, INVARIANTS.values(), strict=True)
        usable = [(check, law.cheap) for check, law in pairs if law.applies_to(solved.mdp)]
        costly = [check for check, cheap in usable if not cheap]
        due = [costly[turn % len(costly)]] if turn else costly
        return [check for check, cheap in usable if cheap] + due

    def _solve(self, setting: Setting) -> Solved:
        return Solved(self.model, setting, self._objective)

    def _attempt(self, check: _Check, setting: Setting, action: Callable[[], T]) -> T | None:
        """A fault of the file as it stands is an error; under another setting, it is a finding."""
        try:
            return action()
        except MdpError as error:
            is_as_written = setting == self.ranges.defaults and not self._pinned
            if is_as_written or not self.ranges.is_assumed(setting):
                raise
            if _is_too_hard(error):
                reason = f"{describe_setting(setting)}: {error.diagnostics[0].message}"
                self.unchecked.setdefault(repr(setting), reason)
            else:
                self._fail(check, setting, Refuted(error.diagnostics[0]))
        except Refuted as refuted:
            self._fail(check, setting, refuted)
        return None

    def _fail(self, check: _Check, setting: Setting, refuted: Refuted) -> None:
        if check.tally.failure:
            return
        found = [refuted]

        def fails(candidate: Setting) -> bool:
            progress.report("shrinking a counter-example")
            with progress.listening(None):
                again = self._refute(check, candidate)
            found.extend([again] if again else [])
            return again is not None

        setting = shrink(self.ranges, setting, fails)
        name, smallest = check.tally.name, found[-1]
        failure = Failure(
            name, setting, smallest.state, smallest.sides, smallest.finding, self._command(setting)
        )
        check.tally = replace(check.tally, failure=failure)

    def _refute(self, check: _Check, setting: Setting) -> Refuted | None:
        solved = None
        try:
            solved = self._solve(setting)
            check.run(solved)
        except Refuted as refuted:
            return refuted
        except MdpError as error:
            if (solved or check is self.soundness) and not _is_too_hard(error):
                return Refuted(error.diagnostics[0])
        return None

    def _command(self, setting: Setting) -> str:
        words = ["mdpkit", "verify", os.fspath(self._path)]
        for name, value in setting.items():
            words += ["--set", f"{name}={describe_value(value)}"]
        words += ["--objective", self._objective] if self._objective else []
        words += ["--seed", str(self._seed)] if self._seed else []
        return shlex.join(words)


def _check_invariant(invariant: Invariant, seed: int, solved: Solved) -> Tally:
    mdp = solved.mdp
    is_affordable = invariant.cheap or mdp.transitions.nnz <= _COSTLY_TRANSITIONS
    if not (is_affordable and invariant.applies_to(mdp)):
        return Tally(invariant.name, skipped=1)
    try:
        invariant.check(solved.solution, seed=seed)
    except Violation as violation:
        state = None if violation.state is None else mdp.state(violation.state)
        mend = "this is a fault of mdpkit, not of the model; please report it"
        finding = Diagnostic(
            f'the invariant "{invariant.name}" is broken', None, (str(violation),), mend
        )
        raise Refuted(finding, state) from None
    except (SolveError, LimitError):
        return Tally(invariant.name, skipped=1)
    return Tally(invariant.name, 1)


def _is_too_hard(error: MdpError) -> bool:
    """Is it past a limit, or past what doubles can prove? That is no fault of the model."""
    if isinstance(error, SolveError):
        return not has_no_limit(error)
    return isinstance(error, LimitError)
