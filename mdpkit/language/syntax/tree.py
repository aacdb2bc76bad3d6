"""The syntax tree holds a model as it was written. A node's `at` is its place in the text.

Most nodes bear the name of their rule in grammars/mdp.lark.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from mdpkit.core.source import Place
from mdpkit.formats.tables.sheet import Sheet

# Expressions


class Number(NamedTuple):
    at: Place
    value: bool | int | float


class Numbers(NamedTuple):
    """A long list of plain numbers."""

    at: Place
    values: list[int | float]


class Name(NamedTuple):
    at: Place
    text: str


class Quoted(NamedTuple):
    at: Place
    text: str


class Operation(NamedTuple):
    """An operator as written, or `neg`, `index`, `list`, `set`, or `if` (test, then, otherwise).

    `+`, `and` and `or` take any number of operands; `a - b` is `a + neg(b)`.
    """

    at: Place
    operator: str
    operands: tuple[Expression, ...]


class Binding(NamedTuple):
    """`name = value` or `name: domain`."""

    name: Name
    value: Expression


class Call(NamedTuple):
    at: Place
    name: Name
    arguments: tuple[Expression, ...]
    keywords: tuple[Binding, ...]


class Clause(NamedTuple):
    name: Name
    domain: Expression
    conditions: tuple[Expression, ...]


class Comprehension(NamedTuple):
    at: Place
    item: Expression
    clauses: tuple[Clause, ...]


Expression: TypeAlias = Number | Numbers | Name | Quoted | Operation | Call | Comprehension

# Statements


class Assign(NamedTuple):
    """`name[indices] operator value`; the operator `~` draws."""

    at: Place
    name: Name
    indices: tuple[Expression, ...]
    operator: str
    value: Expression


class Command(NamedTuple):
    """`takes`, `move`, `goto`, `stop` or `pass`."""

    at: Place
    word: str
    argument: Expression | None


class Earning(NamedTuple):
    """`reward`, `cost` or `measure`, with the name of its amount if it has one."""

    at: Place
    word: str
    name: Name | None
    amount: Expression


class Arm(NamedTuple):
    """A body with its test or its probability; `else` has neither."""

    at: Place
    head: Expression | None
    body: Block


class If(NamedTuple):
    arms: tuple[Arm, ...]


class Chance(NamedTuple):
    at: Place
    arms: tuple[Arm, ...]


class For(NamedTuple):
    name: Name
    domain: Expression
    body: Block


class While(NamedTuple):
    test: Expression
    body: Block


Statement: TypeAlias = Binding | Assign | Call | Command | Earning | If | Chance | For | While
Block: TypeAlias = tuple[Statement, ...]

# Declarations


class Parameter(NamedTuple):
    name: Name
    default: Expression
    range: Expression | None


class Definition(NamedTuple):
    """A `let` outside all braces. It has a `signature` if it is a function."""

    name: Name
    signature: tuple[Name, ...] | None
    value: Expression


class Assumption(NamedTuple):
    test: Expression


class Procedure(NamedTuple):
    """A `def`."""

    name: Name
    signature: tuple[Name, ...]
    body: Block


class Variable(NamedTuple):
    name: Name
    length: Expression | None
    domain: Expression
    initial: Expression | None


class Start(NamedTuple):
    at: Place
    body: Block


class Action(NamedTuple):
    name: Name
    choices: tuple[Binding, ...]
    guard: Expression | None
    body: Block


class EachStep(NamedTuple):
    body: Block


class Terminal(NamedTuple):
    test: Expression


class Constraint(NamedTuple):
    name: Name
    at_most: bool
    bound: Expression


class Objective(NamedTuple):
    """An objective, with the `constraints` that follow it on its line."""

    at: Place
    minimize: bool
    term: Expression
    constraints: tuple[Constraint, ...] = ()


class Policy(NamedTuple):
    name: Name
    choice: Expression


class Change(NamedTuple):
    """An `after ... set` line."""

    steps: Expression
    settings: tuple[Binding, ...]


class Claim(NamedTuple):
    """A `property`."""

    name: Quoted
    guard: Expression | None
    test: Expression


class Grid(NamedTuple):
    """A `grid`. Its `map` is the place of the rows, or the path of their file."""

    at: Place
    map: Place | Quoted
    scale: Expression | None
    has_thin_walls: bool


class Tile(NamedTuple):
    """A `tile`. Its `traits` are `wall`, `terminal`, `start` and `instead`, with conditions."""

    characters: Quoted
    traits: tuple[Command, ...]
    body: Block | None


class Moves(NamedTuple):
    at: Place
    directions: tuple[Name, ...]
    slip: Expression | None
    body: Block


class Table(NamedTuple):
    """A `table`. Its `sheet` is what it holds, or the path of its file."""

    at: Place
    sheet: Sheet | Quoted


Declaration: TypeAlias = (
    Parameter | Definition | Assumption | Procedure | Variable | Start | Action | EachStep
) | (Terminal | Objective | Constraint | Policy | Change | Claim | Grid | Tile | Moves | Table)
