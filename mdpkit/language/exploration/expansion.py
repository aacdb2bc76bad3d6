"""What both forms of a model ask of a state: whether it is terminal, and which actions it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from mdpkit import limits
from mdpkit.core.grouping import number_rows
from mdpkit.core.types import Ints, Mask
from mdpkit.errors import LimitError
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.arithmetic import truth
from mdpkit.language.evaluation.budget import TooLarge
from mdpkit.language.evaluation.evaluate import evaluate, evaluate_as, expand
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.rows import ORIGIN, Rows
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.values import Value, column, columns_of, take
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.folding import Hoister
from mdpkit.language.exploration.labels import Labels, spell_all
from mdpkit.language.exploration.steps import KEY
from mdpkit.language.lowering.liveness import reads

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each batch
# would have to fault in all its pages anew.
np.empty(4_000_000)

_LABEL = "#label"

T = TypeVar("T")


class Faulty(NamedTuple):
    """States in which an action, or else the terminal test, has a fault. No fault: no action."""

    world: World
    keys: Keys
    action: int | None
    fault: Fault | None


class Choices(NamedTuple):
    """The `pairs` of one action in some states, and the place of each one's label in `labels`."""

    pairs: Rows
    labels: Labels
    codes: Ints


class Expander(ABC):
    """Lists the pairs of states. `terminal` holds the tests of which any one ends the play."""

    def __init__(self, world: World, terminal: tuple[core.Expression, ...], ledger: Ledger) -> None:
        self.world = world
        self.terminal = terminal
        self.ledger = ledger

    @abstractmethod
    def count(self, keys: Keys) -> tuple[int, int]:
        """Return how many pairs some states have, and how many transitions those would store."""

    def refusal(self, limit: limits.Limit, error: LimitError) -> Exception:
        """Return what to raise if the model is past a limit."""
        return error

    @contextmanager
    def refusing(self, keys: Keys | None) -> Iterator[None]:
        """Within this, a batch that is past a limit refuses the model. Its rows are of `keys`."""
        try:
            yield
        except TooLarge as excess:
            excess.at = excess.at or self.world.program.actions[0].at
            key = None if excess.row is None or keys is None else keys[excess.row]
            notes = () if key is None else self.world.space.whereabouts(key)
            raise self.refusal(excess.limit, excess.error(*notes)) from None

    def rows(self, keys: Keys) -> Rows:
        return self.world.rows(keys).bind({KEY: keys})

    def attempt(
        self, task: Callable[[Rows], T], rows: Rows, action: int | None, faulty: list[Faulty]
    ) -> T | None:
        """Add the states that have a fault to `faulty`, and try again without them."""
        while rows.size:
            try:
                return task(rows)
            except Fault as fault:
                blamed = np.isin(rows[ORIGIN], rows[ORIGIN] if fault.rows is None else fault.rows)
                faulty.append(Faulty(self.world, rows[KEY][blamed], action, fault))
                fault.rows = fault.__traceback__ = fault.__context__ = None
                rows = rows.where(~blamed)
        return None

    def live_states(self, keys: Keys, faulty: list[Faulty]) -> tuple[Rows, Mask]:
        """Return the rows of those of the sorted `keys` that go on, and which are terminal."""
        terminal = np.zeros(len(keys), bool)
        terminal[-1] = keys[-1] == self.world.space.size
        rows = self.rows(keys[:-1] if terminal[-1] else keys)
        tested = self.attempt(lambda some: (some, self.ends(some)), rows, None, faulty)
        rows, ends = tested or (rows.where(False), terminal[:0])
        terminal[rows[ORIGIN][ends]] = True
        return rows.where(~ends), terminal

    def ends(self, states: Rows) -> Mask:
        """Return which states are terminal."""
        return terminal_mask(self.terminal, states)

    def add_idle(self, keys: Keys, faulty: list[Faulty]) -> None:
        """Add those of some states without a pair to `faulty` that are not in it yet."""
        for each in faulty:
            keys = keys[~np.isin(keys, each.keys)]
        if len(keys):
            faulty.append(Faulty(self.world, keys, None, None))

    def labelled(self, fault: Fault, choices: Choices) -> Fault:
        """Turn a fault whose rows are numbers of pairs into one of their states."""
        first = choices.labels.at(choices.codes[np.asarray(fault.rows)[:1]])
        fault.label = spell_all(self.world.program, [first]).labels[0]
        return fault.through(choices.pairs[ORIGIN])


def choose(number: int, action: core.Action, states: Rows) -> Choices | None:
    """Return the choices of arguments that an action allows in some states, if there is any."""
    guard, hoister = action.guard, Hoister()
    arguments = {clause.slot for clause in action.choices}
    asked = reads(*action.shown, *(part for _, *parts in action.choices for part in parts))
    if arguments and asked <= arguments:
        guard = guard and hoister.hoist(guard, lambda slots: not arguments <= slots)
        pairs, labels = _fixed_choices(number, action, states, hoister.parts)
    else:
        pairs, labels = expand(action.choices, states, limits.ACTIONS, "a state")[0], None
    if guard and pairs.size:
        pairs = pairs.where(evaluate_as(truth, guard, pairs))
    if not pairs.size:
        return None
    if labels is not None:
        return Choices(pairs, labels, pairs[_LABEL])
    shown = tuple(evaluate(each, pairs) for each in action.shown)
    return Choices(pairs, *Labels(number, shown, pairs.size).distinct())


def _fixed_choices(
    number: int, action: core.Action, states: Rows, parts: dict[str, core.Expression]
) -> tuple[Rows, Labels]:
    """Return a row for each state and each choice of arguments, which are the same in all.

    The rows also have a slot for each of the `parts`, which read only some of the arguments.
    """
    try:
        choices, _ = expand(action.choices, states.world.one_row(), limits.ACTIONS, "a state")
    except Fault as fault:
        fault.rows = states[ORIGIN]
        raise
    if not choices.size:
        return choices, Labels(number)
    budget.current().claim(limits.ACTIONS, choices.size * states.size, "a state")
    shown = tuple(evaluate(each, choices) for each in action.shown)
    labels, codes = Labels(number, shown, choices.size).distinct()
    given = {each.slot: choices[each.slot] for each in action.choices}
    slots = {slot: _shared(part, states, given, choices.size) for slot, part in parts.items()}
    slots[_LABEL] = np.tile(codes, states.size)
    return _crossed(states, given, choices.size).bind(slots), labels


def _shared(part: core.Expression, states: Rows, choices: dict[str, Value], size: int) -> Value:
    """Return `part` in the `_crossed` rows. It is evaluated once for the choices that agree."""
    own = {slot: choices[slot] for slot in sorted(reads(part) & choices.keys())}
    firsts, numbers = number_rows(columns_of(tuple(own.values())), size)
    own = {slot: take(value, firsts) for slot, value in own.items()}
    value = evaluate(part, _crossed(states, own, len(firsts)) if own else states)
    if isinstance(value, np.ndarray):
        return value.reshape(states.size, -1).take(numbers, axis=1).ravel()
    return take(value, np.add.outer(np.arange(states.size) * len(firsts), numbers).ravel())


def _crossed(states: Rows, choices: dict[str, Value], size: int) -> Rows:
    """Return a row for each state with each of `size` choices."""
    slots = {slot: _tiled(value, size, states.size) for slot, value in choices.items()}
    return states.take(np.repeat(np.arange(states.size), size)).bind(slots)


def _tiled(value: Value, size: int, copies: int) -> Value:
    """Return the value in `size` rows, so many times over."""
    if isinstance(value, np.ndarray):
        return np.tile(value, copies)
    return take(value, np.tile(np.arange(size), copies))


def terminal_mask(tests: tuple[core.Expression, ...], rows: Rows) -> Mask:
    """Return the rows that meet a test. No test is asked about a row that an earlier one met."""
    mask, left = np.zeros(rows.size, bool), np.arange(rows.size)
    for test in tests:
        if len(left):
            some = rows if len(left) == rows.size else rows.take(left)
            holds = column(evaluate_as(truth, test, some), len(left))
            mask[left[holds]] = True
            left = left[~holds]
    return mask
