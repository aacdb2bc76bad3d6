"""What `verify` found, and how it reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from mdpkit.core.names import describe_value
from mdpkit.errors import Diagnostic, MdpError, counted


class Refuted(MdpError):
    """A claim is false under some setting; `state` and `sides` are those of its `Failure`."""

    def __init__(
        self, finding: Diagnostic, state: dict[str, Any] | None, sides: dict[str, Any] | None = None
    ) -> None:
        super().__init__(finding)
        self.state = state
        self.sides = sides or {}


@dataclass(frozen=True)
class Failure:
    """The smallest counter-example that was found, and a `command` that shows it again.

    `state` is None if the fault lies in no one state. `sides` maps the text of each side of the
    property's comparisons to its value.
    """

    name: str
    params: dict[str, Any]
    state: dict[str, Any] | None
    sides: dict[str, Any]
    finding: Diagnostic
    command: str

    def __str__(self) -> str:
        setting = [f"with {describe_setting(self.params)}"] * bool(self.params)
        notes = (*setting, *self.finding.notes, f"to reproduce: {self.command}")
        return replace(self.finding, notes=notes).render("failed")


@dataclass(frozen=True)
class Tally:
    """The cases of one check: for a property, each is a state under a setting.

    Of those `exercised`, the `undecided` are true or false only within the error bounds.
    """

    name: str
    exercised: int = 0
    undecided: int = 0
    skipped: int = 0
    failure: Failure | None = None

    @property
    def status(self) -> Literal["failed", "passed", "never exercised"]:
        return "failed" if self.failure else "passed" if self.exercised else "never exercised"

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.name,
            self.exercised + other.exercised,
            self.undecided + other.undecided,
            self.skipped + other.skipped,
            self.failure or other.failure,
        )

    def __str__(self) -> str:
        if self.failure:
            return f"failed: {self.name}"
        counts = [counted(self.exercised, "case")]
        counts += [f"{self.undecided:,} of them within the error bounds"] * bool(self.undecided)
        counts += [f"{self.skipped:,} skipped"] * bool(self.skipped)
        return f"{self.status}: {self.name} ({', '.join(counts)})"


@dataclass(frozen=True, repr=False)
class Report:
    """A tally for each property and invariant, and for `soundness`: that the model has a solution.

    `settings` were tried, within `ranges` and with the other parameters `fixed`; if the search is
    `exhaustive`, there are no others. `unchecked` says why each setting that was too hard is so.
    """

    properties: tuple[Tally, ...]
    invariants: tuple[Tally, ...]
    soundness: Tally
    settings: int
    exhaustive: bool
    ranges: dict[str, tuple[Any, Any]]
    fixed: dict[str, Any]
    unchecked: tuple[str, ...]

    @property
    def failures(self) -> tuple[Failure, ...]:
        tallies = self.soundness, *self.properties, *self.invariants
        return tuple(tally.failure for tally in tallies if tally.failure)

    @property
    def ok(self) -> bool:
        """Nothing failed. For properties that were never put to the test, see `unexercised`."""
        return not self.failures

    @property
    def unexercised(self) -> tuple[str, ...]:
        """The names of the properties that no case has tested."""
        return tuple(each.name for each in self.properties if each.status == "never exercised")

    def __repr__(self) -> str:
        parts = *map(str, self.failures), "\n".join(self._tallies()), "\n".join(self._coverage())
        return "\n\n".join(parts)

    def _tallies(self) -> Iterator[str]:
        if self.soundness.failure:
            yield str(self.soundness)
        for tally in self.properties:
            yield str(replace(tally, name=f'"{tally.name}"'))
        if not self.properties:
            yield "The model states no property."
        for status in "failed", "passed", "never exercised":
            alike = [tally for tally in self.invariants if tally.status == status]
            if status == "failed":
                yield from map(str, alike)
            elif alike:
                yield str(sum(alike, Tally(counted(len(alike), "Bellman invariant"))))

    def _coverage(self) -> Iterator[str]:
        spans = (
            f"{name} in {'..'.join(map(describe_value, ends))}"
            for name, ends in self.ranges.items()
        )
        tried = f"{counted(self.settings, 'setting')} of {', '.join(spans)}"
        if not self.ranges:
            yield "No parameter varies, so there is one setting."
        elif self.exhaustive:
            yield f"Tried all {tried}."
        else:
            yield f"Tried {tried}."
            yield "Sampling is not a proof: a claim may fail between the settings that were tried."
        if self.fixed:
            yield f"Held fixed: {describe_setting(self.fixed)}."
        if self.unchecked:
            yield f"Could not check {counted(len(self.unchecked), 'setting')}, such as"
            yield f"  {self.unchecked[0]}"


def describe_setting(params: Mapping[str, Any]) -> str:
    texts = {name: describe_value(value, quote=True) for name, value in params.items()}
    return ", ".join(
        f"{name} = {text:.60}{'...' * (len(text) > 60)}" for name, text in texts.items()
    )
