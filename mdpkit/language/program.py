"""The core program states all that a model means in a few kinds of node, with names resolved.

A *slot* is a column of the rows that a program runs on. A state variable's slot has its name, and
a local's is made unique, as in `n#3`. Nothing here depends on the values of the parameters.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mdpkit.core.source import Place
from mdpkit.core.types import Floats, Ints

UNWRITTEN = "#unwritten"
"""The slot that stands for all the variables that an action leaves alone."""

SOLUTION = "#solution"
"""The slot that a `Query` is said to read, so that it never counts as a constant."""

ENTERED = "#tile"
"""The slot of the tile that a step has entered. The bodies of tiles follow its assignment."""

TIME = "#time"
"""The tally of `takes`."""

WEIGHTS = {"reward": 1.0, "cost": -1.0}
"""The tallies of all rewards and of all costs, with their weights."""

# Expressions


class Literal(NamedTuple):
    at: Place
    value: Any


class Slot(NamedTuple):
    at: Place
    name: str


class Constant:
    """An expression that reads no slot, computed at most once in a world. A parameter is one."""

    __slots__ = ("at", "value")

    def __init__(self, at: Place, value: Expression) -> None:
        self.at = at
        self.value = value


class Apply(NamedTuple):
    """A call of one of `evaluation.functions.FUNCTIONS`, on the values of all its arguments."""

    at: Place
    function: str
    arguments: tuple[Expression, ...]


class Logic(NamedTuple):
    """An `and` or an `or`, which stops at the first operand that decides."""

    at: Place
    operator: str
    operands: tuple[Expression, ...]


class Conditional(NamedTuple):
    at: Place
    test: Expression
    then: Expression
    otherwise: Expression


class Function(NamedTuple):
    """A `let`. `reads` holds the slots that it needs besides its `slots`; `size` counts nodes."""

    slots: tuple[str, ...]
    body: Expression
    reads: frozenset[str]
    size: int


class Invoke(NamedTuple):
    """A call of a `let`."""

    at: Place
    function: Function
    arguments: tuple[Expression, ...]


class Clause(NamedTuple):
    """A generator, in which `slot` takes each item of `domain` for which `test` holds."""

    slot: str
    domain: Expression
    test: Expression | None = None


class Comprehension(NamedTuple):
    at: Place
    item: Expression
    clauses: tuple[Clause, ...]


class Formula(NamedTuple):
    """The expression of some `cells` of a table. Each slot in `blanks` has a value by cell."""

    body: Expression
    blanks: dict[str, Any]
    cells: list[Place]


class Lookup(NamedTuple):
    """A table's `cell`: its item of `numbers`, unless `which` numbers one of the `formulas`.

    `instances` then says which of that formula's cells it is.
    """

    at: Place
    cell: Expression
    numbers: Floats
    which: Ints
    instances: Ints
    formulas: tuple[Formula, ...]


class Query(NamedTuple):
    """A term that only a property may use: one of `lowering.queries.TERMS`.

    It asks about the state and the parameters after the `changes`. `q` and `optimal` name an
    `action` with `arguments`; if `action` is empty, the one argument's value is the whole label.
    `under` names a `policy`, and may have an `objective`.
    """

    at: Place
    term: str
    changes: tuple[tuple[str, Expression], ...] = ()
    action: str = ""
    arguments: tuple[Expression, ...] = ()
    policy: str = ""
    objective: Objective | None = None


Expression: TypeAlias = (Literal | Slot | Constant | Apply | Logic | Conditional) | (
    Invoke | Comprehension | Lookup | Query
)

# Statements. `keep` holds the slots that are read later; see `lowering.liveness`.


class Assign(NamedTuple):
    at: Place
    slot: str
    value: Expression


class Draw(NamedTuple):
    """A draw into a local, from one of `evaluation.distributions.DISTRIBUTIONS`."""

    at: Place
    slot: str
    distribution: str
    arguments: tuple[Expression, ...]


class Earn(NamedTuple):
    """The step's reward gains `weight` times `amount`, which is also added to each of `tallies`.

    `cost waste: e` has the weight -1 and the tallies `cost` and `waste`. A measure has weight 0.
    """

    at: Place
    amount: Expression
    weight: float = 1.0
    tallies: tuple[str, ...] = ("reward",)


class Require(NamedTuple):
    """A fault unless `test` holds. `message` has a `{}` for each of `values`."""

    at: Place
    test: Expression
    message: str
    values: tuple[Expression, ...]


class Stop(NamedTuple):
    at: Place


class Arm(NamedTuple):
    """A body with its test or its probability; the last may have neither."""

    head: Expression | None
    body: Block


class If(NamedTuple):
    """A choice of the first arm whose test holds.

    If it is `in_place`, no arm adds, drops or reorders rows, and `keep` is what they write.
    """

    at: Place
    arms: tuple[Arm, ...]
    keep: frozenset[str] = frozenset()
    in_place: bool = False


class Chance(NamedTuple):
    """A random choice of one arm, whose head is its probability."""

    at: Place
    arms: tuple[Arm, ...]
    keep: frozenset[str] = frozenset()


class While(NamedTuple):
    """A loop. `carry` holds the slots that the next round needs, and a `for` is `counted`."""

    at: Place
    test: Expression
    body: Block
    counted: bool = False
    keep: frozenset[str] = frozenset()
    carry: frozenset[str] = frozenset()


class Merge(NamedTuple):
    """Forget all slots but `keep`, so that rows that agree on those can become one."""

    at: Place
    keep: frozenset[str]


Statement: TypeAlias = Assign | Draw | Earn | Require | Stop | If | Chance | While | Merge
Block: TypeAlias = tuple[Statement, ...]

# Declarations


class Step(NamedTuple):
    """The statements of a whole step, split at the first draw.

    `certain` runs first and draws nothing, and `random` is the rest. `writes` holds the state
    variables that either part may change.
    """

    at: Place
    certain: Block
    random: Block
    writes: frozenset[str]


class Action(NamedTuple):
    """An action for each way to fill the `choices`, labelled `name(*shown)`, or just `shown`."""

    at: Place
    name: str
    choices: tuple[Clause, ...]
    guard: Expression | None
    shown: tuple[Expression, ...]
    step: Step
    direction: str | None = None


class Variable(NamedTuple):
    """A state variable, or an array of `length` of them."""

    at: Place
    name: str
    domain: Expression
    length: Expression | None = None
    initial: Expression | None = None


class Parameter(NamedTuple):
    constant: Constant
    bounds: tuple[Expression, Expression] | None


class Constraint(NamedTuple):
    name: str
    bound: Expression
    at_most: bool


class Objective(NamedTuple):
    """An objective of the `kind` that `mdpkit.core.objectives.OBJECTIVES` names.

    `written` is the text of the argument `condition` or `final`.

    With `reward=`, a step counts as the argument `reward`, which is a term of the state in which
    it starts, plus each amount in `weights` times its constant there.
    """

    at: Place
    minimize: bool
    kind: str
    arguments: dict[str, Expression]
    written: str
    weights: Mapping[str, Expression] = {}
    constraints: tuple[Constraint, ...] = ()


class Case(NamedTuple):
    """A policy takes the action of its first case whose `test` holds, named as in a `Query`."""

    at: Place
    test: Expression
    action: str
    arguments: tuple[Expression, ...]


class Change(NamedTuple):
    """An `after` line, which sets parameters once so many `steps` have been taken."""

    steps: Expression
    settings: tuple[tuple[str, Expression], ...]


class Property(NamedTuple):
    """A claim `test`, for each state in which `guard` holds."""

    at: Place
    name: str
    guard: Expression | None
    test: Expression


class Grid(NamedTuple):
    """A map. `board` gives an `evaluation.board.Board`; `barred` says if a cell is a wall now."""

    board: Expression
    barred: Expression
    tiles: dict[str, Place]
    starts: str = "S"
    """The characters of the cells on which play starts."""


class Table(NamedTuple):
    """What remains of a table: by state, its first mention and its weight as a start."""

    mentions: list[Place]
    start: Floats | None
    measures: tuple[str, ...]
    """The further columns of numbers in its file."""


class Program(NamedTuple):
    """A whole model. `symbols` spells each name that is a value, by its number.

    `uniform_draws` has each constant that `uniform` draws from, with the variable drawn into.
    """

    at: Place
    symbols: tuple[str, ...]
    parameters: dict[str, Parameter]
    assumptions: tuple[Expression, ...]
    variables: tuple[Variable, ...]
    start: Step | None
    actions: tuple[Action, ...]
    terminal: tuple[Expression, ...]
    objective: Objective | None
    policies: dict[str, tuple[Case, ...]]
    changes: tuple[Change, ...]
    properties: tuple[Property, ...]
    grid: Grid | None
    table: Table | None
    uniform_draws: tuple[tuple[str, Expression], ...]


def literal(at: Place, value: bool | int | float) -> Literal:
    """Return the node of a number or a bool."""
    return Literal(at, np.array(value)[()])


def apply(at: Place, function: str, *arguments: Expression) -> Expression:
    """Return the node of a call, as a `Constant` if all its arguments are constant."""
    node = Apply(at, function, arguments)
    is_constant = all(isinstance(each, Literal | Constant) for each in arguments)
    return Constant(at, node) if is_constant else node


def when(test: Expression, *body: Statement) -> If:
    """Return the statement that runs `body` where `test` holds."""
    return If(test.at, (Arm(test, body), Arm(None, ())))


def nodes(root: Any) -> Iterator[Any]:
    """Yield each node of a program or a syntax tree once, in the order written."""
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if id(node) in seen or isinstance(node, Place | Literal):
            continue
        seen.add(id(node))
        if isinstance(node, Constant):
            yield node
            pending.append(node.value)
        elif isinstance(node, tuple | dict):
            yield node
            pending.extend(reversed(node.values() if isinstance(node, dict) else node))


def constants_in(parts: Iterable[Any]) -> set[Constant]:
    """Return every constant that these parts of a program use, directly or through others."""
    return {node for node in nodes(tuple(parts)) if isinstance(node, Constant)}
