"""This module holds `verify`, which runs the checks under each setting and shrinks what fails."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

from mdpkit.core import progress
from mdpkit.core.arguments import whole_number
from mdpkit.core.mdp import MDP
from mdpkit.core.names import describe_value
from mdpkit.errors import LimitError, MdpError, SolveError
from mdpkit.language import Model
from mdpkit.loading import read
from mdpkit.testing import INVARIANTS
from mdpkit.testing.invariants import has_no_limit
from mdpkit.verification import explanations
from mdpkit.verification.checks import Check, Example, InvariantCheck, PropertyCheck, Soundness
from mdpkit.verification.ranges import Ranges, Setting, bounds, shrink
from mdpkit.verification.report import Evidence, Failure, Refuted, Report, Tally, describe_setting
from mdpkit.verification.solved import with_objective

_WORK_ON_TIES = 300_000
"""Cases that pass within the bounds are checked exactly until this much exact work is done."""


def verify(
    model: str | os.PathLike[str],
    *,
    examples: int = 100,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
    objective: str | None = None,
) -> Report:
    """Check a file's properties and the Bellman invariants over the ranges of its parameters.

    It tries the defaults, the corners and `examples` draws; or every setting, if those are no more.

    Args:
        model: The path of a `.mdp` file, or the name of a bundled model.
        examples: How many settings of the parameters to draw.
        seed: The seed of the draws. The same seed gives the same report.
        params: Values for the parameters that are to stay fixed.
        objective: Text such as "maximize average", which replaces the file's objective.

    Returns:
        A verdict on each property. `report.ok` is true only if all of them passed.

    Raises:
        MdpError: The model or a property is faulty as it stands, or an argument is bad.
    """
    examples, seed = whole_number("examples", examples), whole_number("the seed", seed)
    parsed = read(model)
    parsed = with_objective(parsed, parsed.objective(objective))
    ranges = Ranges(parsed, params)
    verification = _Verification(os.fspath(model), parsed, objective, seed, ranges)
    settings, exhaustive = ranges.plan(examples, seed)
    for turn, setting in enumerate(settings):
        progress.report("verifying", turn / len(settings))
        with progress.listening(None) if len(settings) > 1 else nullcontext():
            verification.visit(setting, turn)
    verification.mark_unexercised()
    invariants = (check.tally for check in verification.invariants)
    return Report(
        properties=tuple(check.tally for check in verification.properties),
        invariants=tuple(tally for tally in invariants if tally != Tally(tally.name)),
        soundness=verification.soundness.tally,
        settings=len(settings),
        exhaustive=exhaustive,
        ranges={parameter.name: bounds(parameter) for parameter in ranges.free},
        fixed={parameter.name: parameter.default for parameter in ranges.fixed},
        unchecked=tuple(verification.unchecked.values()),
    )


class _Verification:
    """The checks of one call of `verify`, with what they have found so far.

    `unchecked` holds the reason for each setting that was too hard to check.
    """

    def __init__(
        self, path: str, model: Model, objective: str | None, seed: int, ranges: Ranges
    ) -> None:
        self.path, self.model, self.objective = path, model, objective
        self.seed, self.ranges = seed, ranges
        self.soundness = Soundness("the model compiles and has values")
        self.properties = [PropertyCheck(claim) for claim in model.properties]
        self.invariants = [InvariantCheck(invariant, seed) for invariant in INVARIANTS.values()]
        self.unchecked: dict[str, str] = {}
        self.exact_work = 0

    def visit(self, setting: Setting, turn: int) -> None:
        """Run the checks that are due under the setting number `turn`."""
        example = Example(self.model, setting, settles_ties=self.exact_work < _WORK_ON_TIES)
        if self._passes(self.soundness, example):
            for check in self._due(example.solved.mdp, turn):
                self._passes(check, example)
        self.exact_work += example.exact.work.spent

    def mark_unexercised(self) -> None:
        """Record as undecided each property that no case has tested."""
        for check in self.properties:
            if check.tally.status == "skipped":
                evidence = explanations.vacuity(check.claim, check.tally)
                self._record(check, "undecided", self.ranges.pinned, evidence)

    def _due(self, mdp: MDP, turn: int) -> list[Check]:
        """Return the checks that have not failed. After turn 0, costly invariants take turns."""
        usable = [check for check in self.invariants if check.invariant.applies_to(mdp)]
        costly = [check for check in usable if not check.invariant.cheap]
        resting = set(costly) - {costly[turn % len(costly)]} if turn and costly else set()
        checks = *self.properties, *usable
        return [check for check in checks if not (check.tally.failure or check in resting)]

    def _passes(self, check: Check, example: Example) -> bool:
        """Run one check, record what it finds, and return whether it raised nothing."""
        setting = example.solved.params
        try:
            tally, open_case = check.run(example)
        except MdpError as error:
            if setting == self.ranges.defaults and self._is_fatal(error):
                raise
            if _is_too_hard(error):
                reason = f"{describe_setting(setting)}: {error.diagnostics[0].message}"
                self.unchecked.setdefault(repr(setting), reason)
            elif not check.tally.failure:
                self._record(check, "failed", *self._shrunk(check, example, _evidence(error)))
            return False
        check.tally += tally
        if open_case:
            self._record(check, "undecided", setting, open_case)
        return True

    def _is_fatal(self, error: MdpError) -> bool:
        """Return whether `verify` should raise this error, which occurred at the defaults.

        Under pinned parameters a fault is a finding, so that a failure's command shows it again.
        """
        if isinstance(error, Refuted):
            return False
        is_finding = self.ranges.pinned and self.ranges.is_assumed(self.ranges.defaults)
        return _is_too_hard(error) or not is_finding

    def _shrunk(self, check: Check, first: Example, evidence: Evidence) -> tuple[Setting, Evidence]:
        """Shrink a failing setting, but never from a state that is reached to one that is not."""

        def fails(candidate: Setting) -> bool:
            nonlocal evidence
            example = Example(self.model, candidate, first.settles_ties)
            with progress.listening(None):
                if check is not self.soundness and _fault(self.soundness, example):
                    return False
                if (error := _fault(check, example)) is None or _is_too_hard(error):
                    return False
            again = _evidence(error)
            if evidence.path and not again.path:
                return False
            evidence = again
            return True

        return shrink(self.ranges, first.solved.params, fails), evidence

    def _record(
        self,
        check: Check,
        status: Literal["failed", "undecided"],
        setting: Setting,
        evidence: Evidence,
    ) -> None:
        name, command = check.tally.name, self._command(setting)
        found = Failure(**vars(evidence), name=name, status=status, params=setting, command=command)
        if status == "failed":
            check.tally = replace(check.tally, failure=found)
        else:
            check.tally = replace(check.tally, open_reason=found)

    def _command(self, setting: Setting) -> str:
        words = ["mdpkit", "verify", self.path]
        for name, value in setting.items():
            words += ["--set", f"{name}={describe_value(value)}"]
        words += ["--objective", self.objective] if self.objective else []
        words += ["--seed", str(self.seed)] if self.seed else []
        return shlex.join(words)


def _is_too_hard(error: MdpError) -> bool:
    """Return whether the job is past a limit, or past what doubles can prove."""
    if isinstance(error, SolveError):
        return not has_no_limit(error)
    return isinstance(error, LimitError)


def _fault(check: Check, example: Example) -> MdpError | None:
    try:
        check.run(example)
    except MdpError as error:
        return error
    return None


def _evidence(error: MdpError) -> Evidence:
    return error.evidence if isinstance(error, Refuted) else Evidence(error.diagnostics[0])
